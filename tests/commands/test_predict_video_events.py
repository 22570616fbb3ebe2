"""`predict-video` on several videos, with masks and clips, and the metadata of its renderings."""

import json
import shutil
import signal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image

from cliste_cli import api
from cliste_cli.formats.storage.store import open_store
from cliste_cli.jobs.video.clip_export import make_clip_names
from cliste_cli.video.predictor import Predictor

BACKGROUND = skimage.data.coffee()[100:196, 200:328]
SQUARE_COLOUR = 20, 60, 200
CREATION_TIME = "2021-03-04T05:06:07.000000Z"
LINEAR = "--model", "linear"


def write_video(
    path,
    entry_times=(1,),
    duration=3,
    audio_codec="aac",
    codec="libx264",
    configure=None,
    **options,
):
    """Write a 128×96 video of `duration` seconds at 10 frames per second, and return `path`.

    From each of `entry_times`, a square crosses rows 40 to 60 in 1.4 s. The audio is a tone of
    300 Hz that rises by 100 Hz each second. `configure` takes the video stream.
    """
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w", options=options) as container:
        container.metadata.update(creation_time=CREATION_TIME, location="+48.8+002.3/")
        video = container.add_stream(codec, 10, {"g": "10"}, width=128, height=96)
        video.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        audio = audio_codec and container.add_stream(audio_codec, 48_000, layout="mono")
        if configure:
            configure(video)
        for index in range(10 * duration):
            pixels = BACKGROUND.copy()
            for left in (round(10 * (index - 10 * time)) - 10 for time in entry_times):
                pixels[40:60, max(left, 0) : max(left + 20, 0)] = SQUARE_COLOUR
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            if audio:
                tone = np.sin(2 * np.pi * (300 + 100 * (index // 10)) * np.arange(4800) / 48_000)
                frame = av.AudioFrame.from_ndarray(0.5 * tone[None].astype("f"), "flt", "mono")
                frame.sample_rate, frame.pts = 48_000, 4800 * index
                container.mux(audio.encode(frame))
        container.mux(video.encode() + (audio.encode() if audio else []))
    return path


def parse_rows(result):
    return [*map(json.loads, result.out.splitlines())]


def get_box(row):
    return [row[key] for key in ("x", "y", "width", "height")]


def decode_frames(path):
    """Return the time and the pixels of each frame."""
    with av.open(path) as container:
        frames = container.decode(video=0)
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in frames]


def detect_audio_second(path, time):
    """Return which second of `write_video`'s audio plays `time` seconds after the first frame."""
    time += decode_frames(path)[0][0]
    with av.open(path) as container:
        frames = [frame for frame in container.decode(audio=0) if time <= frame.time < time + 0.3]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    frequency = np.argmax(abs(np.fft.rfft(samples))) * frames[0].sample_rate / len(samples)
    return round(frequency / 100) - 3


@pytest.fixture
def video_directory(run_cliste):
    """A directory with two videos of one event each, one video without events, and a picture."""
    write_video("camera/a.mp4")
    write_video("camera/b.mkv", entry_times=())
    write_video("camera/day2/a.mp4", entry_times=(0.5,))
    Image.fromarray(BACKGROUND).save("camera/snapshot.jpg")
    return "camera"


def test_events_of_directory_name_their_videos_and_need_no_predictor(
    run_cliste, video_directory, monkeypatch
):
    monkeypatch.setattr(Predictor, "__init__", None)
    rows = parse_rows(run_cliste("predict-video", video_directory, "--events", "--json"))
    assert [(row["video"], row["start"]) for row in rows] == [
        ("camera/a.mp4", 1),
        ("camera/day2/a.mp4", 0.5),
    ]
    assert get_box(rows[0]) == pytest.approx([0, 40, 128, 20], abs=5)
    assert api.find_events(video_directory) == rows


def test_directory_of_many_pictures_and_one_video_is_read_as_frames(run_cliste):
    for index, (_, pixels) in enumerate(decode_frames(write_video("frames/source.mp4"))):
        Image.fromarray(pixels).save(f"frames/{index}.png")
    result = run_cliste("predict-video", "frames", "--fps", 10, "--events", "--json")
    assert [(row["video"], row["first_frame"]) for row in parse_rows(result)] == [("frames", 10)]
    assert "read as 30 frames" in result.err


def test_bad_video_is_reported_and_does_not_stop_batch(run_cliste, video_directory):
    Path("camera/b.mkv").write_text("no video")
    command = "predict-video", video_directory, "missing.mp4"
    command += "--no-predict", "--events", "--json", "-o", "f.zarr"
    result = run_cliste(*command, status=2)
    assert len(parse_rows(result)) == 2
    assert "b.mkv: not a video" in result.err
    assert "missing.mp4: no such file" in result.err
    assert run_cliste(*command, "--skip-bad").out == result.out
    assert {*open_store(Path("f.zarr")).header.skipped} == {"camera/b.mkv", "missing.mp4"}


def test_save_rejects_video_of_different_size(run_cliste):
    write_video("a.mp4", duration=1)
    write_video("b.mp4", duration=1, configure=lambda stream: stream.set_display_rotation(90))
    flags = *LINEAR, "--save", "belief", "-o", "f.zarr"
    result = run_cliste("predict-video", "a.mp4", "b.mp4", *flags, status=2)
    assert "b.mp4: is 96×128, but --save needs the earlier videos' size, 128×96" in result.err


@pytest.mark.parametrize("flags", [("--no-predict",), (*LINEAR, "--size", 32, "--save", "belief")])
def test_merged_shards_equal_unsharded_run(run_cliste, video_directory, flags):
    command = "predict-video", video_directory, *flags
    expected_rows = run_cliste(*command, "--events", "-o", "whole.zarr").out
    shard_paths = [
        run_cliste(*command, "--shard", f"{index}/4", "-o", f"{index}.zarr").out.strip()
        for index in range(4)
    ]
    run_cliste("merge", *shard_paths[::-1], "-o", "merged.zarr")
    expected, merged = (open_store(Path(name)).attrs for name in ("whole.zarr", "merged.zarr"))
    for key in ("members", "videos", "skill", "weights", "events"):
        assert merged[key] == expected[key]
    assert run_cliste("info", "merged.zarr", "--list").out == expected_rows != ""
    run_cliste("sheet", "merged.zarr", "-o", "sheet.png")
    sheet = np.asarray(Image.open("sheet.png").convert("RGB"))[:700]
    is_square = abs(sheet - [*SQUARE_COLOUR]).sum(2) < 40
    assert is_square[:340].sum() > 300 < is_square[340:].sum()  # in both videos' thumbnails


def test_interrupted_batch_resumes_to_identical_store(run_cliste, video_directory, monkeypatch):
    command = "predict-video", video_directory, *LINEAR, "--events", "-o"
    expected_rows = run_cliste(*command, "whole.zarr").out
    original_step, calls = Predictor.step, []

    def interrupt_step(self, pixels):
        calls.append(None)
        if len(calls) in (30, 75):
            signal.raise_signal(signal.SIGTERM)
        return original_step(self, pixels)

    monkeypatch.setattr(Predictor, "step", interrupt_step)
    for _ in range(2):
        run_cliste(*command, "f.zarr", status=143)
    assert run_cliste(*command, "f.zarr").out == expected_rows
    expected, resumed = (open_store(Path(name)).attrs for name in ("whole.zarr", "f.zarr"))
    assert len(calls) == 90
    assert resumed["members"] == expected["members"]


def test_boxes_and_masks_use_upright_pixels_of_original_size(run_cliste):
    write_video("a.mp4", configure=lambda stream: stream.set_display_rotation(90))
    command = "predict-video", "a.mp4", "--size", 96, "--events", "--json"
    (row,) = parse_rows(run_cliste(*command))
    assert get_box(row) == pytest.approx([40, 0, 20, 128], abs=6)
    for left, event_count in [(30, 0), (75, 1)]:
        mask = np.zeros((128, 96), bool)
        mask[:, left : left + 40] = True
        Image.fromarray(mask).save("mask.png")
        assert len(parse_rows(run_cliste(*command, "--mask", "mask.png"))) == event_count
    Image.fromarray(mask.T).save("mask.png")
    result = run_cliste(*command, "--mask", "mask.png", status=2)
    assert "is 128×96, but a.mp4 is 96×128" in result.err


@pytest.mark.parametrize(
    ("name", "codec", "audio_codec", "options"),
    [
        ("a.mp4", "libx264", "aac", {}),
        ("late.mov", "libx264", "aac", {"output_ts_offset": "100"}),
        ("a.mkv", "libx264", "flac", {}),
        ("a.ts", "libx264", "aac", {}),
        ("late.ts", "libx264", "aac", {"output_ts_offset": "50000"}),
        ("a.avi", "mjpeg", "pcm_s16le", {}),
        ("reordered.avi", "libx264", "mp2", {}),
        ("a.mpg", "mpeg2video", "mp2", {}),
        ("a.h264", "libx264", None, {}),
    ],
)
def test_clip_is_lossless_copy_of_event_with_margin_and_audio(
    run_cliste, name, codec, audio_codec, options
):
    write_video(name, (4.5,), 10, audio_codec, codec, **options)
    command = "predict-video", name, "--events", "--json", "--clips", "clips"
    (row,) = parse_rows(run_cliste(*command, *([] if audio_codec else ["--fps", 10])))
    with av.open(name) as container:
        start_time = (container.start_time or 0) / av.time_base
    if audio_codec and not name.endswith(".avi"):  # the others have no presentation timestamps
        assert row["start"] == pytest.approx(decode_frames(name)[45][0] - start_time, abs=1e-5)
    assert row["start"] == pytest.approx(4.5, abs=0.25)
    assert Path(row["clip"]).stem == f"{Path(name).stem}-00h00m04s"
    source, clip = ([pixels for _, pixels in decode_frames(path)] for path in (name, row["clip"]))
    first_index = max(
        index for index in range(10, 27) if np.array_equal(source[index : index + 50], clip[:50])
    )
    assert 77 <= first_index + len(clip) <= 84
    assert not audio_codec or detect_audio_second(row["clip"], 5.3 - first_index / 10) == 5
    assert Image.open(Path(row["clip"]).with_suffix(".jpg")).size == (128, 96)


def test_clip_names_include_suffix_if_videos_share_a_stem(run_cliste):
    paths = write_video("door.mkv"), write_video("door.mp4")
    rows = parse_rows(run_cliste("predict-video", *paths, "--events", "--json", "--clips", "c"))
    assert [row["clip"] for row in rows] == ["c/door.mkv-00h00m01s.mkv", "c/door.mp4-00h00m01s.mp4"]


def test_clip_names_are_numbered_if_events_start_in_same_second():
    events = [SimpleNamespace(event=SimpleNamespace(start=time)) for time in (83.1, 83.9, 84)]
    assert make_clip_names("a", events) == ["a-00h01m23s", "a-00h01m23s-2", "a-00h01m24s"]


@pytest.mark.parametrize(("name", "audio_codec"), [("late.ts", "aac"), ("late.mkv", "flac")])
def test_rendering_of_file_with_timestamp_offset_starts_at_zero_in_sync(
    run_cliste, name, audio_codec
):
    write_video(name, audio_codec=audio_codec, output_ts_offset="50000")
    run_cliste("predict-video", name, *LINEAR, "--size", 32, "--render", "a.mp4")
    assert decode_frames("a.mp4")[0][0] == pytest.approx(0, abs=0.05)
    assert [detect_audio_second("a.mp4", time) for time in (0.6, 1.05, 2.6)] == [0, 1, 2]


def test_clips_are_reproducible_excluded_from_inputs_and_not_overwritten(
    run_cliste, video_directory
):
    command = "predict-video", video_directory, "--clips", "camera/clips"
    for _ in range(2):  # the second run does not read the clips as inputs, and leaves them as is
        assert run_cliste(*command).out == "camera/clips\n"
        clip_paths = sorted(map(str, Path("camera/clips").rglob("*.mp4")))
        assert clip_paths == ["camera/clips/a-00h00m01s.mp4", "camera/clips/day2/a-00h00m00s.mp4"]
    with av.open(clip_paths[0]) as container:
        assert container.metadata["creation_time"] == CREATION_TIME
    Path(clip_paths[0]).write_text("unrelated content")
    assert "--overwrite" in run_cliste(*command, status=2).err
    assert Path(clip_paths[0]).read_text() == "unrelated content"

    shutil.move("camera/clips", "first")
    store_command = "predict-video", video_directory, "--no-predict", "-o", "f.zarr"
    run_cliste(*store_command)
    assert "up to date" in run_cliste(*store_command, "--clips", "second").err
    clip_name = "day2/a-00h00m00s.mp4"
    assert Path("second", clip_name).read_bytes() == Path("first", clip_name).read_bytes()


@pytest.mark.parametrize(
    ("audio_codec", "name", "expected_codec"),
    [
        ("ac3", "a.mp4", "ac3"),
        ("pcm_s16le", "a.mp4", "aac"),
        ("aac", "a.mkv", "aac"),
        ("aac", "a.webm", "opus"),
    ],
)
def test_rendering_keeps_audio_aspect_ratio_timing_and_creation_time(
    run_cliste, audio_codec, name, expected_codec
):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(64, 45)

    write_video("dvd.mov", audio_codec=audio_codec, configure=set_aspect_ratio)
    run_cliste(
        "predict-video", "dvd.mov", *LINEAR, "--size", 64, "--render", name, "--panel", "belief"
    )
    with av.open(name) as container:
        video = container.streams.video[0]
        assert video.cctx.width * video.sample_aspect_ratio == pytest.approx(64 * 64 / 45, abs=1)
        assert video.cctx.width == 64 or name == "a.webm"
        assert container.streams.audio[0].cctx.codec.canonical_name == expected_codec
        assert container.duration / 1e6 == pytest.approx(3, abs=0.05)
        tags = {key.lower(): value for key, value in container.metadata.items()}
    assert tags["creation_time"] == CREATION_TIME
    assert "location" not in tags
    times = [time for time, _ in decode_frames(name)]
    assert np.diff(times) == pytest.approx([0.1] * 29, abs=0.002)
    assert [detect_audio_second(name, time) for time in (0.6, 1.05, 2.6)] == [0, 1, 2]
