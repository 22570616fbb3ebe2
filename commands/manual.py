"""The generator of the man pages: `python -m cliste_cli.commands.manual MAN_DIRECTORY`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from typer.main import get_command

from cliste_cli import __version__
from cliste_cli.commands.app import build_app, extract_summary

EXIT_STATUS_SECTION = """\
.SH EXIT STATUS
.TP
0
Success.
.TP
1
A negative result: no cue matched, a gate did not pass under \\-\\-check, or
\\-\\-verify found corruption.
.TP
2
A usage error or invalid input. One line on standard error names the file and the cause.
.TP
130, 141, 143
Stopped by Ctrl\\-C, a closed pipe or SIGTERM.
"""
# The first sections of cliste-stores(5). The others follow in alphabetical order.
LEADING_STORE_SECTIONS = ("common", "pictures", "latents", "memory", "index", "packed", "codec")


def _escape_roff(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")
    text = "".join(char if char.isascii() else f"\\[u{ord(char):04X}]" for char in text)
    return "\n".join(f"\\&{line}" if line.startswith(".") else line for line in text.split("\n"))


def _render_paragraphs(text: str) -> str:
    """Return `text` as roff. Indented paragraphs keep their layout, and the others are reflowed."""
    paragraphs = []
    for paragraph in text.strip("\n").split("\n\n"):
        template = ".PP\n.nf\n{}\n.fi\n" if paragraph.startswith("  ") else ".PP\n{}\n"
        paragraphs.append(template.format(_escape_roff(paragraph)))
    return "".join(paragraphs)


def _render_header(page_name: str, section: int, summary: str) -> str:
    """Return the title line and the section NAME."""
    title = f'.TH "{page_name.upper()}" {section} "" "cliste {__version__}"\n'
    return f"{title}.SH NAME\n{_escape_roff(page_name)} \\- {_escape_roff(summary)}\n"


def _render_list_item(term: str, description: str) -> str:
    return f".TP\n\\fB{_escape_roff(term)}\\fR\n{_escape_roff(description)}\n"


def _render_usage(command_path: str, command: Any) -> str:
    """Return the sections SYNOPSIS, DESCRIPTION and OPTIONS."""
    context = typer.Context(command)
    synopsis = " ".join([command_path, *command.collect_usage_pieces(context)])
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    options = "".join(
        _render_list_item(re.sub(r" <(path|list.*)>$", "", term), description)
        for term, description in records
    )
    return (
        f".SH SYNOPSIS\n{_escape_roff(synopsis)}\n"
        f".SH DESCRIPTION\n{_render_paragraphs(command.help)}"
        f".SH OPTIONS\n{options}"
    )


def _render_footer(examples: str, related_pages: str) -> str:
    """Return the sections EXAMPLES, EXIT STATUS and SEE ALSO."""
    return (
        f".SH EXAMPLES\n{_render_paragraphs(examples)}{EXIT_STATUS_SECTION}"
        f".SH SEE ALSO\n{_escape_roff(related_pages)}\n"
    )


def _render_stores_page(man_directory: Path) -> str:
    """Return cliste-stores(5), with a section for each file in `man_directory`/stores."""
    text_by_section = {
        path.stem: path.read_text("utf-8") for path in sorted(man_directory.glob("stores/*.txt"))
    }
    sections = "".join(
        f".SH {name.upper()}\n{_render_paragraphs(text_by_section[name])}"
        for name in dict.fromkeys([*LEADING_STORE_SECTIONS, *text_by_section])
    )
    header = _render_header("cliste-stores", 5, "the zarr stores that cliste reads and writes")
    return f"{header}{sections}.SH SEE ALSO\ncliste(1)\n"


def iter_leaf_commands(group: Any, command_path: str = "cliste") -> Iterator[tuple[str, Any]]:
    """Yield (path, command) for each command below `group`, whose own path is `command_path`.

    A path is the text that invokes the command, such as "cliste synth cues".
    """
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_leaf_commands(command, f"{command_path} {name}")
        else:
            yield f"{command_path} {name}", command


def extract_examples(command: Any) -> str:
    """Return the example command lines at the end of the help text of `command`."""
    return str(command.epilog.partition("Examples:\n")[2])


def render_man_pages(man_directory: Path) -> dict[str, str]:
    """Return each page's roff text by file name. `man_directory` has the .txt sources."""
    root: Any = get_command(build_app())
    commands = dict(iter_leaf_commands(root))
    pages, command_list = {}, ""
    for command_path, command in commands.items():
        page_name, summary = command_path.replace(" ", "-"), extract_summary(command.help)
        pages[f"{page_name}.1"] = (
            _render_header(page_name, 1, summary)
            + _render_usage(command_path, command)
            + _render_footer(extract_examples(command), "cliste(1), cliste-stores(5)")
        )
        command_list += _render_list_item(f"{page_name}(1)", summary)
    conventions = _render_paragraphs((man_directory / "conventions.txt").read_text("utf-8"))
    pages["cliste.1"] = (
        _render_header("cliste", 1, extract_summary(root.help))
        + _render_usage("cliste", root)
        + f".SH COMMANDS\n{command_list}.SH CONVENTIONS\n{conventions}"
        + _render_footer(extract_examples(commands["cliste bind"]), "cliste-stores(5)")
    )
    pages["cliste-stores.5"] = _render_stores_page(man_directory)
    return pages


if __name__ == "__main__":
    for filename, page_text in render_man_pages(Path(sys.argv[1])).items():
        Path(sys.argv[1], filename).write_text(page_text)
