"""Gate results and CPU time of `continue`, with the default codec and a memory of photographs."""

from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

from harness import enter_workspace, print_row, print_table_header, run_command
from PIL import Image

from cliste_cli.formats.storage.store import open_store

STORED_PICTURE_COUNT = 25  # photographs from cid22
CAMERA_SIZE = 2048, 1536  # large enough for sync to halve a picture
BIND_COMMAND = "cliste encode old -o latents.zarr | cliste bind -o memory.zarr"


class ContinualCase(NamedTuple):
    """The inputs of one `continue` run."""

    dataset: str  # a subdirectory of the data directory
    new_slice: slice  # selects its pictures to train on
    domain_slice: slice  # selects its pictures for --domain
    memory_command: str = BIND_COMMAND  # creates memory.zarr from old/
    size: tuple[int, int] | None = None  # the width and height to which pictures are resized


CASES = {
    "screenshots": ContinualCase("screens", slice(7), slice(7, 10)),
    "few-slides": ContinualCase("microscopy", slice(40, 45), slice(90, 102)),
    "slides": ContinualCase("microscopy", slice(45, 70), slice(90, 102)),
    "packed": ContinualCase(
        "microscopy", slice(45, 70), slice(90, 102), f"{BIND_COMMAND} --quality 75"
    ),
    "reduced": ContinualCase(
        "microscopy", slice(45, 70), slice(90, 95), "cliste sync old -o memory.zarr", CAMERA_SIZE
    ),
}


def prepare_pictures(
    output_directory: Path, dataset: str, selection: slice, size: tuple[int, int] | None
) -> None:
    """Link `selection` of `dataset` into `output_directory`, or write JPEGs of `size` if given."""
    output_directory.mkdir(parents=True)
    for path in sorted(Path("data", dataset).glob("*.[jp][pn]g"))[selection]:
        if size:
            enlarged = Image.open(path).resize(size, Image.Resampling.LANCZOS)
            enlarged.save(output_directory / f"{path.stem}.jpg", quality=92)
        else:
            (output_directory / path.name).symlink_to(path.resolve())


def run_case(name: str, case: ContinualCase, flags: str) -> None:
    """Run `case` in the new directory `name`, with extra `flags`, and print its table row."""
    prepare_pictures(Path(name, "old"), "cid22", slice(STORED_PICTURE_COUNT), case.size)
    prepare_pictures(Path(name, "new"), case.dataset, case.new_slice, case.size)
    prepare_pictures(Path(name, "others"), case.dataset, case.domain_slice, case.size)
    run_command(f"cd {name} && {case.memory_command}")
    command = f"cliste continue new --memory memory.zarr --domain others {flags} -o codec.zarr"
    measurement = run_command(f"cd {name} && {command}")
    attrs = open_store(Path(name, "codec.zarr")).attrs
    changes = (f"{gate['measure']} {gate['change']:+.2f}" for gate in attrs["gates"])
    cpu_seconds = f"{measurement.cpu_seconds:.0f}"
    print_row(name, attrs["options"]["steps"], *changes, attrs["verdict"], cpu_seconds)


def main() -> None:
    """Print a table with one row per selected case."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--flags", default="", help="for continue, such as --flags='--steps 600'")
    with enter_workspace(parser) as arguments:
        gate_titles = "held out, %", "others, %", "memory, %", "cues, points"
        print_table_header("case", "updates", *gate_titles, "verdict", "CPU s")
        for name in arguments.cases:
            run_case(name, CASES[name], arguments.flags)


if __name__ == "__main__":
    main()
