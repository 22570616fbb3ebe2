const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function refresh() {
  for (const { value, checked } of all("[name=relation]"))
    for (const it of all(`main .${value}`)) it.toggleAttribute("hidden", !checked);
  for (const it of all(".row, section"))
    it.hidden = !it.querySelector("figure:not(.first, [hidden])");
  const marked = new Set(all("[name=mark]:checked").map((it) => it.value));
  document.getElementById("marked").value = [...marked].join("\n");
  document.querySelector("footer").hidden = !marked.size;
}

addEventListener("change", ({ target }) => {
  if (target.name === "mark")  // a picture may be shown more than once
    for (const it of all("[name=mark]")) if (it.value === target.value) it.checked = target.checked;
  refresh();
});
addEventListener("pageshow", refresh);
