"""Encoding of video to a file, in the format of its suffix, or to standard output as y4m."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange, Colorspace

from cliste_cli.errors import InputError
from cliste_cli.formats.media.destination import write_pictures
from cliste_cli.formats.media.video.audio import AudioMuxer
from cliste_cli.formats.media.video.decoding import DEFAULT_FRAME_RATE, Y4M, open_container
from cliste_cli.formats.media.video.packets import copy_creation_time
from cliste_cli.formats.media.video.reader import STDIN, TimedFrame, VideoReader
from cliste_cli.formats.storage.output import OutputSpec, stage_file
from cliste_cli.picture import Picture, Pixels

STDOUT = STDIN
H264_ENCODER = "libx264", {"crf": "14", "preset": "veryfast"}
RAW_ENCODER: tuple[str, dict[str, str]] = "rawvideo", {}
# By file suffix: the container format, the codec and the codec's options.
OUTPUT_FORMATS = {
    ".mp4": ("mp4", *H264_ENCODER),
    ".mov": ("mov", *H264_ENCODER),
    ".mkv": ("matroska", *H264_ENCODER),
    ".webm": ("webm", "libvpx-vp9", {"crf": "18", "b": "0", "deadline": "realtime"}),
    ".y4m": (Y4M, *RAW_ENCODER),
}
TIME_BASE = Fraction(1, 90_000)
BT709 = 1  # the value of the tags for the colour matrix, the primaries and the transfer function


class VideoWriter:
    """Encodes frames to `staging_path`, or to standard output if that is None.

    `output_path` determines the format, and is named in errors. The output has the display aspect
    ratio of `source`. If that is a file, the output also gets its creation time and, unless it is
    retimed, its audio. y4m has neither, and ignores the frames' times.
    """

    def __init__(
        self, output_path: Path, staging_path: Path | None = None, source: VideoReader | None = None
    ) -> None:
        self.source, self._exit_stack = source, ExitStack()
        self.audio: AudioMuxer | None = None
        self.name = str(output_path) if staging_path else "standard output"
        self.target: Any = f"file:{staging_path}" if staging_path else _StdoutSink()
        muxer, self.codec, self.options = OUTPUT_FORMATS[validate_video_suffix(output_path)]
        self.container = av.open(self.target, "w", muxer, options={"flush_packets": "1"})
        self.is_raw = muxer == Y4M  # y4m has no timestamps, and is BT.601 without a tag
        self.stream: Any = None
        self.start_time, self.last_pts = 0.0, -1
        self._has_failed = False

    def write(self, frame: TimedFrame, frame_rate: Fraction) -> None:
        """Encode `frame` and the audio up to it. The first call fixes the size and `frame_rate`."""
        with self._translate_errors():
            if self.stream is None:
                self._add_streams(frame, frame_rate)
            yuv_frame = av.VideoFrame.from_ndarray(frame.pixels, "rgb24").reformat(
                width=self.stream.cctx.width,
                format=self.stream.cctx.pix_fmt,
                dst_colorspace=Colorspace.ITU601 if self.is_raw else Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            pts = 0 if self.is_raw else round((frame.time - self.start_time) / TIME_BASE)
            self.last_pts = max(self.last_pts + 1, pts)
            yuv_frame.pts, yuv_frame.time_base = self.last_pts, self.stream.cctx.time_base
            self._mux_packets(self.stream.encode(yuv_frame))
            if self.audio:
                self.audio.write_until(frame.time)
        if isinstance(self.target, _StdoutSink) and self.target.error:
            raise self.target.error

    def close(self) -> None:
        """Flush the encoders, and close the output and the audio's source."""
        with self._translate_errors(), self._exit_stack, self.container:
            # FFmpeg crashes if it is flushed after an error.
            if self.stream is not None and not self._has_failed:
                self._mux_packets(self.stream.encode())
                if self.audio:
                    self.audio.finish()

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:  # without a duration, players drop the last frame
            packet.duration = packet.duration or round(1 / (self.frame_rate * packet.time_base))
        self.container.mux(packets)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        message = f"{self.codec} cannot encode these frames; try a smaller size, or .y4m"
        with translate_ffmpeg_errors(self.name, message):
            try:
                yield
            except av.FFmpegError:
                self._has_failed = True
                raise

    def _add_streams(self, first_frame: TimedFrame, frame_rate: Fraction) -> None:
        self.start_time, self.frame_rate = first_frame.time, frame_rate
        self.stream = self.container.add_stream(self.codec, frame_rate, self.options)
        context = self.stream.cctx
        context.height, context.width = first_frame.pixels.shape[:2]
        aspect_ratio = self.source.output_pixel_aspect_ratio if self.source else 1
        if self.codec == H264_ENCODER[0]:
            context.sample_aspect_ratio = Fraction(aspect_ratio).limit_denominator(1000)
        elif aspect_ratio != 1:  # the other codecs do not store the ratio, so use square pixels
            context.width = max(2, 2 * round(context.width * aspect_ratio / 2))
        # Players support 4:2:0 best, but it needs an even height and width.
        is_subsampled = not (self.is_raw or context.height % 2 or context.width % 2)
        context.pix_fmt = "yuv420p" if is_subsampled else "yuv444p"
        context.color_range = ColorRange.MPEG
        context.time_base = 1 / frame_rate if self.is_raw else TIME_BASE
        if not self.is_raw:
            context.colorspace = context.color_primaries = context.color_trc = BT709
        source = self.source
        if source and source.is_file:
            container = self._exit_stack.enter_context(open_container(source.path, source.name))
            copy_creation_time(container, self.container)
            if not source.is_retimed:  # at another frame rate the audio would be out of sync
                self.audio = AudioMuxer(container, self.container, first_frame.time)
                self.start_time = self.audio.start_time


@contextmanager
def translate_ffmpeg_errors(filename: str, message: str) -> Iterator[None]:
    """Convert FFmpeg's errors in the block to errors about `filename`.

    A system error other than EINVAL becomes an `OSError`; any other becomes an `InputError` with
    `message`.
    """
    try:
        yield
    except av.FFmpegError as error:
        if error.errno and error.errno in errno.errorcode and error.errno != errno.EINVAL:
            raise OSError(error.errno, os.strerror(error.errno), filename) from error
        raise InputError(f"{filename}: {message}") from error


def validate_video_suffix(path: Path) -> str:
    """Return the key of OUTPUT_FORMATS for `path`, or raise `InputError` if there is none."""
    suffix = ".y4m" if path == STDOUT else path.suffix.lower()
    if suffix not in OUTPUT_FORMATS:
        raise InputError(f"{path}: a video's name must end in one of {', '.join(OUTPUT_FORMATS)}")
    return suffix


@contextmanager
def open_video_writer(
    output: OutputSpec, source: VideoReader | None = None
) -> Iterator[VideoWriter]:
    """Yield a `VideoWriter` of `source` for `output`. A file is published if the block succeeds."""
    validate_video_suffix(output.path)
    if output.path != STDOUT:
        with (
            stage_file(output) as staging_path,
            closing(VideoWriter(output.path, staging_path, source)) as writer,
        ):
            yield writer
    elif sys.stdout.isatty():
        raise InputError("standard output is a terminal; pipe the video to a player")
    else:
        with closing(VideoWriter(STDOUT, None, source)) as writer:
            yield writer


def write_frames(
    output: OutputSpec, frame_count: int, render_frame: Callable[[int], Pixels]
) -> None:
    """Write `render_frame(index)` for `frame_count` indices to `output`.

    The output is a video at DEFAULT_FRAME_RATE if its suffix is in OUTPUT_FORMATS, and otherwise
    numbered pictures.
    """
    if output.path == STDOUT:
        raise InputError("-o -: expected the path of a directory, a store or a video file")
    if output.path.suffix.lower() not in OUTPUT_FORMATS:
        indices = {f"frame-{index:05d}.png": index for index in range(frame_count)}
        write_pictures(
            output,
            [*indices],
            lambda names: (Picture(name, render_frame(indices[name])) for name in names),
        )
        return
    with open_video_writer(output) as writer:
        for index in range(frame_count):
            frame = TimedFrame(float(index / DEFAULT_FRAME_RATE), render_frame(index))
            writer.write(frame, DEFAULT_FRAME_RATE)


class _StdoutSink:
    """A file object for FFmpeg that writes to standard output unbuffered, for live playback.

    An exception cannot propagate through FFmpeg, so it is stored in `error`.
    """

    error: OSError | None = None

    def write(self, data: bytes) -> int:
        """Write and flush `data`, and return its length even if that fails."""
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except OSError as error:
            self.error = OSError(error.errno, error.strerror, "standard output")
        return len(data)
