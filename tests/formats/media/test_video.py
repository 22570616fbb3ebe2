"""Reading and writing video: orientation, timing, colour, truncation and errors."""

import io
import shutil
import sys
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.media.video.decoding import Y4M_CONVERSION_COMMAND
from cliste_cli.formats.media.video.reader import FrameSize, TimedFrame, VideoReader
from cliste_cli.formats.media.video.writer import VideoWriter, open_video_writer
from cliste_cli.formats.storage.output import OutputSpec
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.synth.room import Room

COLOUR = np.array([200, 60, 40], np.uint8)
CODEC_OPTIONS = {"libx264": {"crf": "5"}, "wmv2": {"g": "1"}}
PIXEL_FORMATS = {"mjpeg": "yuvj420p", "gif": "rgb8"}  # of the codecs that do not take yuv420p
FASTSTART_OPTIONS = {"movflags": "faststart"}
# The luma coefficients of red and blue, by colour matrix.
LUMA_COEFFICIENTS = {
    "ITU601": (0.299, 0.114),
    "ITU709": (0.2126, 0.0722),
    "BT2020": (0.2627, 0.0593),
}


def encode_video(
    path, frames, codec="libx264", pix_fmt="yuv420p", times=None, configure=None, **options
):
    """Write `frames` (RGB arrays or PyAV frames) to `path` with the muxer's `options`; return it.

    `times` are in milliseconds, by default at 25 frames per second. `configure` takes the stream.
    """
    frames = [
        av.VideoFrame.from_ndarray(frame, "rgb24") if hasattr(frame, "shape") else frame
        for frame in frames
    ]
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 25, CODEC_OPTIONS.get(codec, {}))
        context = stream.cctx
        context.width, context.height, context.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        if times:
            context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        for index, frame in enumerate(frames):
            if times:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames(path, input_errors=None, **options):
    input_errors = input_errors or InputErrorCollector()
    frames = list(VideoReader(path, input_errors, **options).iter_frames())
    input_errors.raise_unless_skipped()
    return frames


def open_writer(path):
    return open_video_writer(OutputSpec(path, JobSpec("test", {}, {})))


def compute_expected_yuv(matrix, is_full_range):
    """Return COLOUR in YUV, by the formula of the standard `matrix`."""
    (r, g, b), (kr, kb) = COLOUR / 255, LUMA_COEFFICIENTS[matrix]
    y = kr * r + (1 - kr - kb) * g + kb * b
    u, v = (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)
    scales = (255, 255, 255) if is_full_range else (219, 224, 224)
    offsets = (0 if is_full_range else 16, 128, 128)
    return np.round(np.multiply((y, u, v), scales) + offsets).astype(np.uint8)


def render_frames(frame_count):
    return [*map(Room("pan", size=48).render_frame, range(frame_count))]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_reader_applies_display_matrix(tmp_path, degrees, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    pixels = Room(noise=0).render_frame(0)[:40].copy()
    path = encode_video(tmp_path / "a.mp4", [pixels], pix_fmt="yuv444p", configure=set_rotation)
    (frame,) = read_frames(path)
    expected = np.rot90(pixels, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert abs(frame.pixels - expected.astype(int)).mean() < 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_irregular_timestamps_are_read_and_written_unless_frame_rate_is_given(tmp_path, name):
    times = [0, 40, 50, 400, 440, 1500]
    frames = read_frames(encode_video(tmp_path / name, render_frames(6), times=times))
    with open_writer(tmp_path / f"out-{name}") as writer:
        for frame in frames:
            writer.write(frame, Fraction(25))
    for clip in (frames, read_frames(tmp_path / f"out-{name}")):
        assert [1000 * frame.time for frame in clip] == pytest.approx(times)
    retimed_frames = read_frames(tmp_path / name, frame_rate=2)
    assert [frame.time for frame in retimed_frames] == [0, 0.5, 1, 1.5, 2, 2.5]


@pytest.mark.parametrize("matrix", LUMA_COEFFICIENTS)
@pytest.mark.parametrize("is_full_range", [False, True])
def test_reader_applies_colour_range_and_matrix(tmp_path, matrix, is_full_range):
    planes = np.tile(compute_expected_yuv(matrix, is_full_range)[:, None, None], (1, 16, 16))
    yuv_frame = av.VideoFrame.from_ndarray(planes, "yuv444p")

    def set_tags(stream):
        for target in (stream.cctx, yuv_frame):
            target.colorspace, target.color_range = Colorspace[matrix], 1 + is_full_range

    path = encode_video(tmp_path / "a.mkv", [yuv_frame], pix_fmt="yuv444p", configure=set_tags)
    (frame,) = read_frames(path)
    assert abs(frame.pixels - COLOUR.astype(int)).max() <= 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mov", "a.webm", "a.y4m"])
@pytest.mark.parametrize("shape", [(32, 48), (33, 47)])
def test_writer_applies_and_tags_colour_range_and_matrix(tmp_path, name, shape):
    with open_writer(tmp_path / name) as writer:
        writer.write(TimedFrame(0, np.tile(COLOUR, (*shape, 1))), Fraction(25))
    with av.open(tmp_path / name) as container:
        frame = next(container.decode(video=0))
        samples = [bytes(plane)[0] for plane in frame.planes]
    matrix = "ITU601" if name == "a.y4m" else "ITU709"
    assert (frame.height, frame.width, frame.color_range) == (*shape, ColorRange.MPEG)
    assert name == "a.y4m" or frame.colorspace == Colorspace.ITU709
    assert samples == pytest.approx(compute_expected_yuv(matrix, False).tolist(), abs=2)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "gray", "gray10le", "yuv420p10le", "gbrp10le"])
def test_reader_converts_grey_and_ten_bit_formats_at_odd_size(tmp_path, pix_fmt):
    ramp = np.tile(np.linspace(0, 255, 67).astype(np.uint8)[:, None], (45, 1, 3))
    (frame,) = read_frames(encode_video(tmp_path / "a.mkv", [ramp], "ffv1", pix_fmt))
    assert abs(frame.pixels - ramp.astype(int)).max() <= 3


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", FASTSTART_OPTIONS),
        ("late.mp4", "libx264", FASTSTART_OPTIONS | {"output_ts_offset": "10"}),
        ("fragments.mp4", "libx264", {"movflags": "empty_moov", "frag_duration": "200000"}),
        ("a.mkv", "libx264", {}),
        ("live.mkv", "libx264", {"live": "1"}),
        ("a.avi", "mjpeg", {}),
        ("reordered.avi", "libx264", {}),
        ("a.wmv", "wmv2", {"packet_size": "200"}),
        ("a.flv", "libx264", {}),
        ("a.ts", "libx264", {}),
        ("a.mpg", "mpeg2video", {}),
        ("a.gif", "gif", {}),
        ("a.mjpeg", "mjpeg", {}),
        ("a.y4m", "rawvideo", {}),
    ],
)
def test_truncated_file_is_reported_and_yields_its_intact_frames(tmp_path, name, codec, options):
    pix_fmt = PIXEL_FORMATS.get(codec, "yuv420p")
    path = encode_video(tmp_path / name, render_frames(20), codec, pix_fmt, **options)
    expected_pixels = {frame.time: frame.pixels for frame in read_frames(path)}
    assert np.diff([*expected_pixels]) == pytest.approx([0.04] * 19)
    content = path.read_bytes()
    with av.open(path) as container:
        packet_ends = [
            packet.pos + packet.size for packet in container.demux() if packet.size and packet.pos
        ]
    lengths = [int(len(content) * 0.63), int(len(content) * 0.75) + 1]
    # A truncation between two packets is detectable only if the container declares its length.
    if name in ("a.mp4", "late.mp4", "fragments.mp4", "a.avi"):
        lengths.append(packet_ends[12])
    for length in lengths:
        path.write_bytes(content[:length])
        frames = read_frames(path, input_errors := InputErrorCollector(skip_bad=True))
        assert "cut off" in input_errors.messages[str(path)]
        assert 1 < len(frames) < 20
        assert all(np.array_equal(frame.pixels, expected_pixels[frame.time]) for frame in frames)


@pytest.mark.parametrize(("name", "codec"), [("a.y4m", "rawvideo"), ("a.mkv", "ffv1")])
def test_truncated_stream_yields_complete_frames_and_warns(
    tmp_path, monkeypatch, caplog, name, codec
):
    content = encode_video(tmp_path / name, render_frames(10), codec).read_bytes()
    for length, frame_count, cause in [(None, 10, None), (-500, 9, "cut off after 9 frames")]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content[:length])))
        video = VideoReader(Path("-"), InputErrorCollector())
        assert len(list(video.iter_frames())) == frame_count
        assert video.corruption_message == (cause and f"standard input: {cause}")
        assert not video.input_errors.messages
    assert "cut off after 9 frames" in caplog.text


def test_times_continue_across_concatenated_recordings(tmp_path):
    content = encode_video(tmp_path / "a.mpg", render_frames(10), "mpeg2video").read_bytes()
    (path := tmp_path / "joined.mpg").write_bytes(content + content)
    assert np.diff([frame.time for frame in read_frames(path)]) == pytest.approx([0.04] * 19)


@pytest.mark.parametrize(
    ("name", "codec", "audio_codec"), [("a.wmv", "wmv2", "wmav2"), ("a.avi", "mjpeg", "pcm_s16le")]
)
def test_file_with_audio_and_latin_1_title_is_read_without_error(
    tmp_path, name, codec, audio_codec
):
    with av.open(path := tmp_path / name, "w") as container:
        container.metadata["title"] = "caf?"
        video = container.add_stream(codec, 25, width=48, height=48)
        video.cctx.pix_fmt = PIXEL_FORMATS.get(codec, "yuv420p")
        audio = container.add_stream(audio_codec, 22_050, layout="mono", bit_rate=32_000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 17_640), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 22_050, 0
        container.mux(audio.encode(silence) + audio.encode())
        for pixels in render_frames(20):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode())
    path.write_bytes(path.read_bytes().replace(b"caf?", b"caf\xe9"))
    assert len(read_frames(path)) == 20


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_suggested_y4m_command_preserves_bt709_colours(tmp_path, run_shell):
    with open_writer(tmp_path / "a.mp4") as writer:
        writer.write(TimedFrame(0, np.tile(COLOUR, (32, 48, 1))), Fraction(25))
    run_shell(Y4M_CONVERSION_COMMAND.replace("VIDEO", "a.mp4") + " > a.y4m")
    (frame,) = read_frames(tmp_path / "a.y4m")
    assert abs(frame.pixels - COLOUR.astype(int)).max() <= 4


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.y4m"])
def test_full_disk_raises_os_error_with_output_name(name):
    with (
        pytest.raises(OSError, match=f"No space left on device: '{name}'"),
        closing(VideoWriter(Path(name), Path("/dev/full"))) as writer,
    ):
        for index, pixels in enumerate(render_frames(30)):
            writer.write(TimedFrame(index / 25, pixels), Fraction(25))


@pytest.fixture
def frame_directory(tmp_path):
    """A directory of three 8×6 frames, each filled with the number in its name."""
    for number in (1, 2, 10):
        Image.new("RGB", (8, 6), (number,) * 3).save(tmp_path / f"frame{number}.png")
    return tmp_path


def test_directory_is_read_in_natural_order(frame_directory):
    frames = read_frames(frame_directory, frame_rate=10, size=FrameSize.parse("4"))
    assert [(frame.time, frame.pixels.max()) for frame in frames] == [(0, 1), (0.1, 2), (0.2, 10)]
    assert frames[0].pixels.shape == (3, 4, 3)


def test_frame_of_different_size_is_a_bad_file_unless_size_is_given(frame_directory):
    Image.new("RGB", (6, 6)).save(frame_directory / "frame3.png")
    assert (
        len(read_frames(frame_directory, input_errors := InputErrorCollector(skip_bad=True))) == 3
    )
    assert "is 6×6, but the first frame is 8×6" in input_errors.messages["frame3.png"]
    assert len(read_frames(frame_directory, size=FrameSize.parse("5x5"))) == 4


@pytest.mark.parametrize("content", [b"", b"no video at all"])
def test_non_video_file_is_rejected_by_name(tmp_path, content):
    (path := tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4: not a video"):
        read_frames(path)


def test_file_name_is_not_parsed_as_protocol_or_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "at:12%03d.mp4", render_frames(2))
    assert len(read_frames(Path("at:12%03d.mp4"))) == 2


def test_real_videos_are_not_reported_as_truncated(data_directory):
    for name in ("video-dev/tree.avi", "video/carphone_pristine.mp4"):
        assert len(read_frames(data_directory / name)) > 60
