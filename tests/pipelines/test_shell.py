"""Real processes, pipes and signals."""

import os
from pathlib import Path

from PIL import Image

from cliste_cli.formats.stores.memory.reader import MemoryReader

REPOSITORY_ROOT = Path(__file__).parents[2]


def test_demo_reconstructs_pictures_and_finds_every_cue(run_shell, photo_directory, tmp_path):
    lines = run_shell(
        f"{REPOSITORY_ROOT}/examples/demo.sh demo {photo_directory}"
    ).stdout.splitlines()
    assert float(next(line for line in lines if line.startswith("(mean)")).split("\t")[2]) > 38
    assert [line.split("\t")[1] for line in lines if line.startswith("cue-")] == ["match"] * 4
    assert (tmp_path / "demo/copies.html").exists()
    assert Image.open(tmp_path / "demo/found.png").height > 600


def test_failed_stage_fails_the_pipeline(run_shell, tmp_path):
    process = run_shell("cliste encode nowhere -o l.zarr | cliste bind -o m.zarr", status=2)
    assert process.stderr.count("\n") == 2 and "the stage before" in process.stderr
    assert not os.listdir(tmp_path)


def test_help_and_info_do_not_import_torch(run_shell, memory_path):
    for arguments in ("--help", "info memory.zarr"):
        imports = run_shell(f"python -X importtime -m cliste_cli {arguments}").stderr
        assert " typer\n" in imports and " torch\n" not in imports


def test_closed_pipe_exits_silently_with_141(run_shell, memory_path):
    assert not run_shell("(sleep 0.2; cliste info memory.zarr --list) | true", status=141).stderr


def test_failed_write_reports_one_line_and_publishes_nothing(run_shell, store_directory, tmp_path):
    process = run_shell(
        f"trap '' XFSZ; ulimit -f 64; cliste bind {store_directory}/latents.zarr -o m.zarr",
        status=2,
    )
    assert "m.zarr: File too large" in process.stderr and process.stderr.count("\n") == 1
    assert not (tmp_path / "m.zarr").exists()


def test_concurrent_appends_keep_every_picture(run_cliste, run_shell, photo_directory):
    for index in range(3):
        run_cliste("encode", photo_directory, "--prefix", index, "-o", f"{index}.zarr")
    run_shell("printf '%s\\n' 0 1 2 | xargs -P3 -I@ cliste bind @.zarr --append -o m.zarr")
    assert len(MemoryReader("m.zarr").names) == 9
    assert sorted(os.listdir()) == ["0.zarr", "1.zarr", "2.zarr", "m.zarr"]
