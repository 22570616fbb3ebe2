"""The Makefile and the HTML page of examples/figures."""

import re
import sys
from pathlib import Path
from urllib.parse import unquote

FIGURES_DIRECTORY = Path(__file__).parents[2] / "examples" / "figures"


def test_make_builds_the_page_and_rebuilds_only_when_a_setting_changes(run_shell, tmp_path):
    make_command = (
        f"make -j2 -f {FIGURES_DIRECTORY}/Makefile TINY=1 DATA= OUT=out"
        f" RUN_PYTHON={sys.executable} SECTIONS='continuing continuing-pictures'"
    )
    run_shell(make_command)
    page = (tmp_path / "out" / "index.html").read_text()
    image_urls = re.findall('<img src="([^"]+)"', page)
    assert len(image_urls) == 5
    assert all((tmp_path / "out" / unquote(url)).is_file() for url in image_urls)
    assert "<td>replay-402</td>" in page
    run_shell(f"{make_command} --question")
    assert "generation-5.zarr" in run_shell(f"{make_command} --dry-run TINY= OUT=full").stdout
    run_shell(f"{make_command} --question STEPS=5", status=1)


def test_page_escapes_html_in_titles_cells_and_file_names(run_shell, tmp_path):
    (tmp_path / "a<b>.tsv").write_text("name\n<script>&\n")
    section_arguments = "'<i>' '<u>' 'a<b>.tsv' 'c\".png'"
    run_shell(
        f"{sys.executable} {FIGURES_DIRECTORY}/page.py page.html --section {section_arguments}"
    )
    page = (tmp_path / "page.html").read_text()
    assert "<td>&lt;script&gt;&amp;</td>" in page
    assert 'src="c%22.png"' in page
    assert not re.search("<[biu]>", page)
