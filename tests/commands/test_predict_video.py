"""`predict-video` on one video or stream: its store, rows, rendering, resumption and errors."""

import errno
import json
import signal
import subprocess
import sys
import tracemalloc
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest
import zarr
from PIL import Image

from cliste_cli.formats.media.video.writer import VideoWriter
from cliste_cli.formats.storage.store import open_store
from cliste_cli.synth.room import Room
from cliste_cli.video.predictor import Predictor

CLISTE = str(Path(sys.executable).with_name("cliste"))
ROOM = Room("object", 12)
LINEAR = "--model", "linear"
Y4M_HEADER = b"YUV4MPEG2 W64 H64 F10:1 Cmono XCOLORRANGE=FULL\n"


def encode_y4m(frame_indices, header=Y4M_HEADER):
    """Return the frames `frame_indices` of ROOM as grey y4m."""
    frames = (ROOM.render_frame(index)[..., 0].tobytes() for index in frame_indices)
    return header + b"".join(b"FRAME\n" + frame for frame in frames)


def read_arrays(store_path, *names):
    group = zarr.open_group(store_path, mode="r")
    return [group[name][:] for name in names]


def decode_video(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def read_member_digests(store_path):
    return open_store(Path(store_path)).attrs["members"]


@pytest.fixture
def clip(run_cliste):
    """The name of a 12-frame video in the working directory."""
    Path("clip.y4m").write_bytes(encode_y4m(range(12)))
    return "clip.y4m"


def test_store_has_row_per_frame_with_errors_matching_saved_predictions(run_cliste):
    run_cliste("synth", "room", "--scene", "object", "--frames", 12, "-o", "room.zarr")
    save_flags = "--save", "prediction,belief,surprise"
    assert run_cliste("predict-video", "room.zarr", *save_flags, "-o", "f.zarr").out == "f.zarr\n"
    frames = np.stack([*map(ROOM.render_frame, range(12))]) / 255
    prediction, belief, surprise = read_arrays("f.zarr", "prediction", "belief", "surprise")
    assert (prediction.dtype, belief.shape, surprise.shape) == ("u1", frames.shape, (12, 64, 64))
    time, model_error, copy_error, skill = read_arrays(
        "f.zarr", "time", "model_error", "copy_error", "skill"
    )
    assert time == pytest.approx(np.arange(12) / 25)
    assert model_error[1:] == pytest.approx(((prediction / 255 - frames) ** 2).mean((1, 2, 3))[1:])
    assert copy_error[1:] == pytest.approx((np.diff(frames, axis=0) ** 2).mean((1, 2, 3)))
    assert skill == pytest.approx(1 - model_error / copy_error, abs=1e-6, nan_ok=True)
    info = json.loads(run_cliste("info", "f.zarr", "--json").out)
    total_skill = 1 - np.nansum(model_error) / np.nansum(copy_error)
    assert info["skill"] == pytest.approx(total_skill, abs=1e-5)
    assert info["weights"]["background"]["always"] != 0
    run_cliste("sheet", "f.zarr", "-o", "f.png")
    assert Image.open("f.png").height > 1000


def test_rows_are_equal_for_pipe_file_and_up_to_date_store(run_cliste, clip):
    for flag in ("--follow", "--events"):
        flags = *LINEAR, flag, "--json"
        pipe_rows = run_cliste("predict-video", "-", *flags, stdin=encode_y4m(range(12))).out
        file_rows = run_cliste("predict-video", clip, *flags, "-o", "f.zarr").out
        assert file_rows == pipe_rows.replace("standard input", clip)
    event = json.loads(pipe_rows)
    assert [event[key] for key in ("first_frame", "start", "kind")] == [6, 0.6, "motion"]
    assert [event["x"], event["width"]] == pytest.approx([32, 16], abs=2)


@pytest.mark.parametrize("flags", [LINEAR, ("--horizon", 2, "--phase")])
def test_from_resumes_exactly_and_rejects_other_features(run_cliste, clip, flags):
    command = "predict-video", *flags, "--save", "prediction"
    run_cliste(*command, clip, "-o", "whole.zarr")
    run_cliste(*command, "-", "-o", "first.zarr", stdin=encode_y4m(range(5)))
    resume_flags = "--from", "first.zarr"
    run_cliste(*command, "-", *resume_flags, "-o", "rest.zarr", stdin=encode_y4m(range(5, 12)))
    (expected,) = read_arrays("whole.zarr", "prediction")
    assert np.array_equal(expected[5:], *read_arrays("rest.zarr", "prediction"))
    assert read_member_digests("whole.zarr")["state"] == read_member_digests("rest.zarr")["state"]
    run_cliste(*command, clip, *resume_flags, "--size", 32, "-o", "small.zarr")
    result = run_cliste("predict-video", clip, *resume_flags, "--follow", status=2)
    assert "other features" in result.err


@pytest.mark.parametrize("interrupted_step", [1, 7, 12])
def test_interrupted_file_resumes_to_identical_store(
    run_cliste, clip, monkeypatch, interrupted_step
):
    command = "predict-video", clip, *LINEAR, "--save", "belief", "--events", "-o"
    expected_rows = run_cliste(*command, "whole.zarr").out
    original_step, calls = Predictor.step, []

    def interrupt_step(self, pixels):
        calls.append(None)
        if len(calls) == interrupted_step:
            signal.raise_signal(signal.SIGTERM)
        return original_step(self, pixels)

    monkeypatch.setattr(Predictor, "step", interrupt_step)
    run_cliste(*command, "f.zarr", status=143)
    assert not Path("f.zarr").exists()
    assert run_cliste(*command, "f.zarr").out == expected_rows
    assert len(calls) == 12
    assert read_member_digests("f.zarr") == read_member_digests("whole.zarr")


def test_live_stream_prints_rows_immediately_and_publishes_on_sigint(tmp_path):
    command = [CLISTE, "predict-video", "-", *LINEAR, "--follow", "-o", tmp_path / "f.zarr"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(encode_y4m(range(3)))
        process.stdin.flush()
        assert [process.stdout.readline()[:1] for _ in range(4)] == [b"f", b"0", b"1", b"2"]
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
    assert read_arrays(tmp_path / "f.zarr", "time")[0] == pytest.approx([0, 0.1, 0.2])


def test_broken_output_pipe_ends_stream_silently_and_publishes_store(run_shell, tmp_path):
    (tmp_path / "clip.y4m").write_bytes(encode_y4m(range(12)))
    command = "cliste predict-video - -q --model linear --render - -o f.zarr < clip.y4m | head -c 9"
    result = run_shell(command, status=141)
    assert (result.stdout, result.stderr) == ("YUV4MPEG2", "")
    assert open_store(tmp_path / "f.zarr").attrs["frames"] >= 1


def test_memory_use_does_not_grow_with_stream_length(run_cliste):
    peaks = []
    for repeat_count in (1, 2, 20):  # the first run includes the imports
        stream = encode_y4m(range(6)) + encode_y4m(range(6), b"") * repeat_count
        tracemalloc.start()
        run_cliste("predict-video", "-", *LINEAR, "--events", stdin=stream)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000  # retaining the 108 extra frames would take 12 kB each


def test_truncated_file_is_published_only_with_skip_bad(run_cliste):
    Path("cut.y4m").write_bytes(encode_y4m(range(6))[:-100])
    command = "predict-video", "cut.y4m", *LINEAR, "-o", "f.zarr"
    assert "cut.y4m: cut off after 5 frames" in run_cliste(*command, status=2).err
    assert not Path("f.zarr").exists()
    assert "resuming after 5 frames" in run_cliste(*command, "--skip-bad").err
    header = open_store(Path("f.zarr")).attrs
    assert (header["frames"], list(header["skipped"])) == (5, ["cut.y4m"])


def test_truncated_stream_publishes_complete_frames_and_warns(run_cliste):
    command = "predict-video", "-", *LINEAR, "-o", "f.zarr", "--render", "f.mp4"
    assert "cut off after 5 frames" in run_cliste(*command, stdin=encode_y4m(range(6))[:-100]).err
    # An empty stream fails, and must not replace the outputs.
    run_cliste(*command, "--skip-bad", "--overwrite", status=2)
    header = open_store(Path("f.zarr")).attrs
    assert header["frames"] == 5
    assert header["videos"][0]["cut_off"] == "standard input: cut off after 5 frames"
    assert len(decode_video("f.mp4")) == 5


def test_up_to_date_store_does_not_accept_replaced_rendering(run_cliste):
    for level in (50, 200, 50):
        Path(f"{level}.y4m").write_bytes(Y4M_HEADER + b"FRAME\n" + bytes([level]) * 64 * 64)
        command = "predict-video", f"{level}.y4m", *LINEAR, "-o", f"{level}.zarr"
        command += "--panel", "belief", "--render", "clean.mp4"
        run_cliste(*command, "--overwrite")
        assert decode_video("clean.mp4").mean() == pytest.approx(level, abs=2)
    Path("clean.mp4").write_text("unrelated content")
    assert "--overwrite" in run_cliste(*command, status=2).err


def test_render_draws_four_panels_or_only_belief(run_cliste, clip):
    command = "predict-video", clip, *LINEAR, "--save", "belief", "-o", "f.zarr", "--render"
    run_cliste(*command, "all.mp4")
    assert "up to date" in run_cliste(*command, "all.mp4").err
    run_cliste(*command, "belief.y4m", "--panel", "belief")
    all_panels, belief_panel = map(decode_video, ("all.mp4", "belief.y4m"))
    (belief,) = read_arrays("f.zarr", "belief")
    assert abs(belief_panel - belief.astype(int)).max() <= 2
    assert all_panels.shape == (12, 584, 512, 3)
    assert abs(all_panels[:, 26:280:4, 258::4] - belief.astype(int)).mean() < 5
    assert "--overwrite" in run_cliste(*command, "all.mp4", "--panel", "past", status=2).err


def test_compression_flicker_causes_no_event(run_cliste):
    with av.open("low-quality.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "35", "g": "6"})
        stream.cctx.width = stream.cctx.height = 64
        for pixels in map(Room().render_frame, range(20)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    assert run_cliste("predict-video", "low-quality.mp4", "--events").out == ""


def test_threshold_suppresses_events_of_lower_contrast(run_cliste, clip):
    assert run_cliste("predict-video", clip, "--events").out != ""
    assert run_cliste("predict-video", clip, "--events", "--threshold", 0.6).out == ""


def test_stream_publishes_store_if_rendering_fails(run_cliste, monkeypatch):
    original_write, call_indices = VideoWriter.write, count()

    def fail_fifth_write(*arguments):
        if next(call_indices) == 4:
            raise OSError(errno.ENOSPC, "No space left on device", "f.mp4")
        original_write(*arguments)

    monkeypatch.setattr(VideoWriter, "write", fail_fifth_write)
    command = "predict-video", "-", *LINEAR, "-o", "f.zarr", "--render", "f.mp4"
    assert "f.mp4: No space" in run_cliste(*command, stdin=encode_y4m(range(9)), status=2).err
    assert len(*read_arrays("f.zarr", "time")) == 4


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("clip.y4m", "no output requested"),
        ("missing.mp4 -o f.zarr", "missing.mp4: no such file"),
        ("- -o f.zarr", "standard input is empty"),
        ("clip.y4m --follow --events", "exclude each other"),
        ("clip.y4m --save beliefs -o f.zarr", "--save beliefs"),
        ("clip.y4m - --events", "a stream must be the only input"),
        ("- --clips clips", "--clips needs a video file"),
        ("clip.y4m --clips .", "a separate directory"),
        ("clip.y4m --shard 0/2 --render a.mp4", "needs exactly one video"),
        ("clip.y4m --no-predict --follow", "--no-predict excludes"),
        ("clip.y4m --size 0 -o f.zarr", "--size 0"),
        ("clip.y4m --dream nan -o f.zarr", "--dream"),
        ("clip.y4m --render out.txt -o f.zarr", ".mp4"),
        ("clip.y4m --render clip.y4m --overwrite", "would change an input"),
    ],
)
def test_invalid_arguments_print_one_line_and_create_no_files(
    run_cliste, clip, arguments, expected_message
):
    (line,) = run_cliste("predict-video", *arguments.split(), *LINEAR, status=2).err.splitlines()
    assert expected_message in line
    assert [path.name for path in Path().iterdir()] == [clip]
