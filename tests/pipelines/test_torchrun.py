"""`train` and `continue` under torchrun, with two local processes."""

import shlex
import socket

import pytest
import zarr

from cliste_cli.formats.stores.codec_store import open_codec

COMMANDS = {
    "train": "train photos --steps 8 --batch 5 --width 32 --blocks 1",
    # Without --max-loss 0, rounding errors would decide between such short pilot runs.
    "continue": "continue photos --memory memory.zarr --steps 8 --batch 5 --cues 0"
    " --replay-weight auto --max-loss 0",
}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("command_name", COMMANDS)
def test_two_processes_give_the_same_codec_as_one(
    command_name, run_cliste, run_shell, photo_directory, tmp_path
):
    command = COMMANDS[command_name]
    (tmp_path / "photos").symlink_to(photo_directory)
    run_cliste(*shlex.split(COMMANDS["train"]), "--steps", 0, "-o", "start.zarr")
    run_cliste("encode", "photos", "--codec", "start.zarr", "-o", "latents.zarr")
    run_cliste("bind", "latents.zarr", "-o", "memory.zarr")
    run_cliste(*shlex.split(command), "--device", "cpu", "-o", "one.zarr")
    port = find_free_port()
    launcher = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    process = run_shell(f"{launcher} --no-python cliste {command} --device cpu -o two.zarr")
    assert process.stdout == "two.zarr\n"
    assert "leaked" not in process.stderr
    expected_psnr, psnr = (
        zarr.open_array(f"{name}.zarr/training_psnr")[:] for name in ("one", "two")
    )
    assert psnr == pytest.approx(expected_psnr, abs=2e-3)
    initial_bias, expected_bias, bias = (
        open_codec(tmp_path / f"{name}.zarr").load("cpu").decoder.head.bias.detach()
        for name in ("start", "one", "two")
    )
    # Adam amplifies rounding errors in directions whose gradient has been near zero.
    assert (bias - expected_bias).norm() < 0.1 * (expected_bias - initial_bias).norm()
