"""The man pages are up to date, and the examples in the help texts and docs run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from cliste_cli.commands import manual
from cliste_cli.commands.app import build_app

MAN_DIRECTORY = Path(__file__).parents[2] / "man"
COMMANDS = dict(manual.iter_leaf_commands(get_command(build_app())))
SHELL_EXAMPLES = {
    f"{page.stem}-{number}": block
    for page in [
        MAN_DIRECTORY.parent / "README.md",
        *sorted(MAN_DIRECTORY.parent.glob("docs/*.md")),
    ]
    for number, block in enumerate(re.findall("```sh\n(.*?)```", page.read_text(), re.DOTALL))
    if block.startswith("cliste") and page.stem != "recipes"  # see test_recipes.py
}
# Flags that are appended to a command's examples, to keep them fast.
SHORT_RUN_FLAGS = {"train": ["--steps", 4], "continue": ["--steps", 4, "--cues", 2]}


def test_committed_man_pages_match_the_generated_ones():
    committed = {path.name: path.read_text() for path in MAN_DIRECTORY.glob("*.[15]")}
    assert committed == manual.render_man_pages(MAN_DIRECTORY), "run make man"


@pytest.fixture
def run_example(run_cliste, run_shell, example_inputs):
    """Run an example's lines, except those with ffmpeg. cliste runs in-process, for speed."""
    shutil.copytree(example_inputs, ".", dirs_exist_ok=True)

    def run_lines(example):
        lines = [line for line in example.splitlines() if "ffmpeg" not in line]
        assert lines
        for line in lines:
            stdout = ""
            for stage in line.removesuffix("&&").split(" | "):
                program, *arguments = shlex.split(stage, comments=True)
                if program == "cliste":
                    # The example inputs are too few to pass the gates, so --check exits with 1.
                    status = int("--check" in arguments)
                    arguments += SHORT_RUN_FLAGS.get(arguments[0], [])
                    stdout = run_cliste(*arguments, stdin=stdout.encode(), status=status).out
                else:
                    stdout = run_shell(f"printf %s {shlex.quote(stdout)} | {stage}").stdout

    return run_lines


@pytest.mark.parametrize("name", COMMANDS)
def test_help_examples_run(run_example, name):
    run_example(manual.extract_examples(COMMANDS[name]))


@pytest.mark.parametrize("name", SHELL_EXAMPLES)
def test_documentation_examples_run(run_example, name):
    if "bind -o memory.zarr" in SHELL_EXAMPLES[name]:
        shutil.rmtree("memory.zarr")
    run_example(SHELL_EXAMPLES[name])
