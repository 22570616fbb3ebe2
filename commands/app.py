"""The entry point of the `cliste` program, and its table of commands."""

import inspect
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from cliste_cli import __version__
from cliste_cli.commands.error_boundary import wrap_in_error_boundary
from cliste_cli.commands.flag_groups import expand_flag_groups
from cliste_cli.formats.batch.rows import escape_control_characters

# A command's name → its module, whose function `command` it runs.
COMMAND_MODULES = {
    "sync": "sync",
    "cue-retrieve": "cue_retrieve",
    "copies": "copies",
    "encode": "encode",
    "bind": "bind",
    "readback": "readback",
    "train": "train",
    "continue": "continue_",
    "atoms-learn": "atoms_learn",
    "complete": "complete",
    "predict-video": "predict_video",
    "info": "info",
    "score": "score",
    "sheet": "sheet",
    "merge": "merge",
    "forget": "forget",
    "bundle": "bundle",
    "synth worlds": "synth_worlds",
    "synth cues": "synth_cues",
    "synth room": "synth_room",
    "synth text": "synth_text",
    "synth plain": "synth_plain",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cliste {__version__}")
        raise typer.Exit


def _declare_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A visual memory for the shell.

    Start with sync, which indexes directories of pictures in a memory. Then cue-retrieve finds the
    original of an edited copy or a fragment, and copies lists duplicates. Other commands read
    pictures back, fill holes, detect events in video and train codecs. Commands write zarr stores,
    and pass the stores' paths through pipes.
    """


def extract_summary(help_text: str) -> str:
    """Return the first paragraph of `help_text`. typer's own summary would be truncated."""
    return help_text.partition("\n\n")[0]


def build_app(command_names: list[str] | None = None) -> typer.Typer:
    """Return the app with only `command_names`, which starts faster, or else with all commands."""
    app = typer.Typer(
        rich_markup_mode=None, pretty_exceptions_enable=False, callback=_declare_root_options
    )
    groups = {"": app, "synth": typer.Typer(help="Generate pictures, cues and video for tests.")}
    for name in command_names or COMMAND_MODULES:
        command = import_module(f"cliste_cli.commands.{COMMAND_MODULES[name]}").command
        group_name, _, leaf_name = name.rpartition(" ")
        help_text, _, examples = inspect.cleandoc(command.__doc__).partition("\n\nExamples:\n")
        epilog = f"\b\nExamples:\n{examples}"  # \b keeps the lines from being wrapped
        register = groups[group_name].command(
            leaf_name, help=help_text, short_help=extract_summary(help_text), epilog=epilog
        )
        register(wrap_in_error_boundary(name, expand_flag_groups(command)))
    app.add_typer(groups["synth"], name="synth")
    return app


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    if sys.getfilesystemencoding() == "ascii":  # as under cron, where file names are still UTF-8
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    arguments = sys.argv[1:] or ["--help"]
    app = build_app([name for name in COMMAND_MODULES if name.split()[0] == arguments[0]])
    try:
        sys.exit(app(arguments, prog_name="cliste", standalone_mode=False))
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command_path = context.command_path if context else "cliste"
        message = f"{command_path}: {error.format_message()} (see {command_path} --help)"
        print(escape_control_characters(message), file=sys.stderr)
        sys.exit(2)
