"""Benchmarks one cue from a cold start, from 1,274 pictures to two million regions.

One full segment is built from derived pictures. It is then listed again and again under other
names, with its arrays linked, which a search cannot tell from segments that were each encoded.
"""

import json
import os
import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from harness import enter_workspace, print_row, print_table_header, run_command
from inputs.derived import write_derived_pictures

from cliste_cli.formats.storage.arrays import to_string_array, write_array
from cliste_cli.formats.storage.group import write_group_metadata
from cliste_cli.formats.storage.header import build_root_attributes
from cliste_cli.formats.stores.memory.reader import MemoryReader

PICTURE_COUNT, PICTURE_SIDE = 1000, 1024  # of the segment: 256,000 regions
CUE_ARGUMENTS = {
    "crop": "data/kodak --hide block",
    "rotated": "data/kodak --edit rotate --jpeg 80",
    "screenshot": "data/kodak --edit screenshot",
    "unrelated": "data/clothing --edit rotate --jpeg 80",
}


def replicate_segment(memory_path: Path, segment_memory_path: Path, replica_count: int) -> None:
    """List the segment of `segment_memory_path` `replica_count` times in `memory_path`."""
    with MemoryReader(memory_path) as memory, MemoryReader(segment_memory_path) as segment_memory:
        header, (segment,) = memory.store.header, segment_memory.segments
        names = [f"segment-{number:016x}" for number in range(replica_count)]
        for name in names:
            shutil.copytree(segment.group.path, memory_path / name, copy_function=os.link)
            shutil.rmtree(memory_path / name / "names")
            picture_names = to_string_array(
                [f"{name}/{picture_name}" for picture_name in segment_memory.names]
            )
            write_array(memory_path / name / "names", picture_names, ("picture",))
            write_group_metadata(memory_path / name, segment.group.attrs)
        count = header.pictures + replica_count * len(segment_memory.names)
        header = replace(header, segments=[*header.segments, *names], pictures=count)
        write_group_metadata(
            memory_path, build_root_attributes(header, memory.store.provenance), header.member_names
        )


def measure_search(memory_path: str) -> None:
    """Print the cost of one cue of each kind, and the accuracy on 240, in `memory_path`."""
    regions = json.loads(run_command(f"cliste info {memory_path} --json").stdout)["regions"]
    for name in CUE_ARGUMENTS:
        command_line = f"cliste cue-retrieve {name}.png --memory {memory_path} --json"
        cost = min(
            (run_command(command_line, (0, 1)) for _ in range(3)), key=lambda cost: cost.cpu_seconds
        )
        print_row(regions, name, json.loads(cost.stdout)["verdict"], cost)
    run_command(f"cliste cue-retrieve cues.zarr --memory {memory_path} --overwrite -o hits.zarr")
    result = json.loads(run_command("cliste score hits.zarr --json").stdout)
    print_row(
        regions,
        "240 edits",
        f"{result['right_match']:.1%} right, {result['wrong_match']:.1%} wrong",
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=8)
    with enter_workspace(parser) as arguments:
        test_sets = "data/cid22 data/kodak"
        run_command(
            f"cliste encode {test_sets} data/train/flickr -o l.zarr | cliste bind -o bank.zarr"
        )
        run_command(f"cliste synth cues {test_sets} --count 240 --edit all --jpeg 80 -o cues.zarr")
        for name, cue_arguments in CUE_ARGUMENTS.items():
            run_command(f"cliste synth cues {cue_arguments} --count 1 -o {name}.png")
        print_table_header("regions", "cue", "verdict", "wall", "CPU", "peak")
        measure_search("bank.zarr")
        write_derived_pictures(Path("more"), 0, PICTURE_COUNT, PICTURE_SIDE, PICTURE_SIDE)
        run_command(
            "cliste encode more --overwrite -o l.zarr | cliste bind --append -o shards.zarr"
        )
        run_command("cliste merge shards.zarr -o more.zarr")
        replicate_segment(Path("bank.zarr"), Path("more.zarr"), arguments.segments)
        measure_search("bank.zarr")


if __name__ == "__main__":
    main()
