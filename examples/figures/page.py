"""Build one static HTML page from titled sections of pictures and tab-separated tables."""

import argparse
import os
from html import escape
from pathlib import Path
from urllib.parse import quote

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #202020; background: #fff;
       max-width: 1400px; margin: 2rem auto; padding: 0 1rem }
p { max-width: 70em }
nav a { margin-right: 1.5em }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
figure { margin: 1.8rem 0; overflow-x: auto }
figcaption { font-weight: 600; margin-bottom: .4rem }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e0e0e0 }
td { white-space: nowrap }
th { vertical-align: bottom }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


def render_table(path: Path) -> str:
    """Return the TSV file at `path` as an HTML table, with its first row as the header."""
    rows: list[str] = []
    for line in path.read_text(encoding="utf-8").removesuffix("\n").split("\n"):
        tag = "td" if rows else "th"
        rows.append("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line.split("\t")))
    return "<table>" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"


def render_figure(path: Path, page_directory: Path) -> str:
    """Return an HTML figure for the table or picture at `path`, captioned with its file name.

    A picture's URL is relative to `page_directory`.
    """
    title = path.stem.replace("-", " ")
    caption = escape(title[:1].upper() + title[1:])
    url = quote(os.path.relpath(path, page_directory))
    picture = f'<a href="{url}"><img src="{url}" alt="{caption}"></a>'
    body = render_table(path) if path.suffix == ".tsv" else picture
    return f"<figure><figcaption>{caption}</figcaption>{body}</figure>\n"


def render_page(sections: list[list[str]], page_directory: Path) -> str:
    """Return the HTML of a page in `page_directory`. `sections` are [title, text, *file paths]."""
    links, parts = [], []
    for index, (title, text, *paths) in enumerate(sections):
        links.append(f'<a href="#s{index}">{escape(title)}</a>')
        parts.append(f'<h2 id="s{index}">{escape(title)}</h2>\n<p>{escape(text)}</p>\n')
        parts += [render_figure(Path(path), page_directory) for path in paths]
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>Cliste figures</title>\n<style>{STYLE}</style>\n"
        f"<h1>Cliste figures</h1>\n<nav>{' '.join(links)}</nav>\n{''.join(parts)}</html>\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="the HTML file to write")
    parser.add_argument(
        "--section", nargs="+", action="append", default=[], metavar="TITLE TEXT FILE"
    )
    arguments = parser.parse_args()
    html = render_page(arguments.section, arguments.page.parent)
    arguments.page.write_text(html, encoding="utf-8")
    print(arguments.page)
