"""Reading of a video file, a directory or store of frames, or a stream, as upright RGB frames."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_file, path_exists
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.signals import SignalDeferrer
from cliste_cli.formats.media.listing import decode_file_name
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.media.video.decoding import (
    DEFAULT_FRAME_RATE,
    OrientedFrame,
    PipeReader,
    VideoDecoder,
    open_container,
)
from cliste_cli.formats.storage.digests import compute_file_digest
from cliste_cli.picture import Pixels
from cliste_cli.video.planes import Shape, resize_plane

STDIN = Path("-")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimedFrame:
    """A frame's pixels and its presentation time."""

    time: float  # seconds
    pixels: Pixels


@dataclass(frozen=True)
class LazyFrame:
    """A decoded frame that is converted to RGB only on demand, at the requested size."""

    time: float  # seconds
    shape: Shape  # its own upright height and width
    to_pixels: Callable[[Shape], Pixels]


@dataclass(frozen=True)
class FrameSize:
    """The value of `--size`: an exact size, or without `height` a limit on the longer side."""

    width: int
    height: int | None = None

    @classmethod
    def parse(cls, text: str) -> FrameSize:
        """Return the size for `text` such as "320" or "320x180", or raise `InputError`."""
        if not (match := re.fullmatch(r"([1-9]\d{0,4})(?:[x×]([1-9]\d{0,4}))?", text)):
            raise InputError(
                f"--size {text}: expected the longer side, such as 320, or both, such as 320x180"
            )
        return cls(*(int(side) for side in match.groups() if side))

    def compute_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the output height and width for a frame of `height` × `width` pixels."""
        if self.height:
            return self.height, self.width
        scale = min(1, self.width / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale))


def is_live_stream(path: Path) -> bool:
    """Return whether `path` is standard input or a named pipe, which can be read only once."""
    return path == STDIN or path.is_fifo()


def get_display_name(path: Path) -> str:
    """Return the name of the video at `path` in rows and messages."""
    return "standard input" if path == STDIN else decode_file_name(str(path))


class VideoReader:
    """Reads the video at `path`, resized to `size` and retimed to `frame_rate` if those are given.

    Frames that cannot be read are reported to `input_errors` and skipped. After the last frame,
    `corruption_message` is set if the video was truncated or corrupt. That is an input error for a
    file, but only a warning for a stream.
    """

    def __init__(
        self,
        path: Path,
        input_errors: InputErrorCollector,
        size: FrameSize | None = None,
        frame_rate: float | None = None,
    ) -> None:
        self.path, self.input_errors, self.size = path, input_errors, size
        self.name, self.is_live = get_display_name(path), is_live_stream(path)
        self.shape: Shape = ()  # the first frame's upright height and width
        self.pixel_aspect_ratio = Fraction(1)  # width / height
        self.frame_count: int | None = None  # as declared, so it includes unreadable frames
        self.corruption_message: str | None = None
        self.frame_rate = (
            Fraction(frame_rate).limit_denominator(1001) if frame_rate else DEFAULT_FRAME_RATE
        )
        self.is_retimed = frame_rate is not None
        self.is_file = not self.is_live and not path.is_dir()
        self._pictures = (
            None
            if self.is_live or self.is_file
            else PictureSources([path], input_errors=input_errors)
        )
        if self._pictures:
            self.frame_count = len(self._pictures)
        elif path == STDIN and sys.stdin.isatty():
            raise InputError("standard input is a terminal; pipe y4m in, or give a video's path")
        elif not self.is_live:
            _check_readable(path)

    def compute_digest(self) -> str:
        """Return a digest of the content. A stream gets a random one, so it never matches."""
        if self.is_live:
            return f"stream {np.random.default_rng().bytes(8).hex()}"
        return self._pictures.identity if self._pictures else compute_file_digest(self.path)[:16]

    @property
    def output_shape(self) -> Shape:
        """The frames' height and width after resizing."""
        return self.size.compute_shape(*self.shape) if self.size else self.shape

    @property
    def output_pixel_aspect_ratio(self) -> Fraction:
        """The pixel aspect ratio that preserves the display aspect ratio after resizing."""
        if not (self.size and self.size.height):
            return self.pixel_aspect_ratio
        height, width = self.shape
        return self.pixel_aspect_ratio * width * self.size.height / (height * self.size.width)

    def iter_frames(self) -> Iterator[TimedFrame]:
        """Return an iterator over the frames, at `output_shape`."""
        return map(self.convert_frame, self.iter_lazy_frames(SignalDeferrer()))

    def convert_frame(self, lazy_frame: LazyFrame) -> TimedFrame:
        """Return `lazy_frame` as RGB pixels of `output_shape`."""
        pixels = resize_plane(lazy_frame.to_pixels(lazy_frame.shape), self.output_shape)
        return TimedFrame(lazy_frame.time, np.ascontiguousarray(pixels))

    def iter_lazy_frames(self, interruption: SignalDeferrer) -> Iterator[LazyFrame]:
        """Yield the frames unconverted. A stream ends when `interruption` receives a signal.

        `frame_rate`, `frame_count` and the shapes are valid once the first frame has been yielded.
        """
        frames = (
            self._iter_picture_frames(self._pictures)
            if self._pictures
            else self._iter_decoded_frames(interruption)
        )
        for frame in frames:
            self.shape = self.shape or frame.shape
            yield frame
        if not self.shape:
            raise InputError(f"{self.name}: has no frame that can be read")

    def _iter_picture_frames(self, pictures: PictureSources) -> Iterator[LazyFrame]:
        sources = sorted(pictures.items, key=lambda source: _make_natural_sort_key(source.name))
        indices = {source.name: index for index, source in enumerate(sources)}
        first_shape = None
        for picture in pictures.read_pictures(sources):
            shape = picture.pixels.shape
            first_shape = first_shape or shape
            if shape == first_shape or self.size:
                time = float(indices[picture.name] / self.frame_rate)
                yield LazyFrame(time, shape[:2], partial(resize_plane, picture.pixels))
                continue
            error = InputError(
                f"{self.path / picture.name}: is {shape[1]}×{shape[0]}, but the first frame is "
                f"{first_shape[1]}×{first_shape[0]}; use --size WxH to resize all frames"
            )
            self.input_errors.add(picture.name, error)

    def _iter_decoded_frames(self, interruption: SignalDeferrer) -> Iterator[LazyFrame]:
        converters: dict[Shape, VideoReformatter] = {}
        with sys.stdin.buffer if self.path == STDIN else self.path.open("rb") as file:
            pipe = PipeReader(file, interruption) if self.is_live else None
            with open_container(pipe or self.path, self.name) as container:
                decoder = VideoDecoder(container, pipe or self.path, self.name)
                self.frame_count = decoder.frame_count
                if not self.is_retimed:
                    self.frame_rate = decoder.frame_rate
                for index, (time, frame) in enumerate(decoder.iter_frames()):
                    oriented = OrientedFrame(frame, converters)
                    self.pixel_aspect_ratio = decoder.pixel_aspect_ratio ** (
                        -1 if oriented.is_transposed else 1
                    )
                    time = float(index / self.frame_rate) if self.is_retimed else time
                    yield LazyFrame(time, oriented.shape, oriented.to_pixels)
                if not interruption.pending_signal and (cause := decoder.describe_corruption()):
                    self._report_corruption(f"{self.name}: {cause}")

    def _report_corruption(self, message: str) -> None:
        self.corruption_message = message
        if self.is_live:  # a stream cannot be read again, so its frames must not be discarded
            log.warning("%s; keeping the complete frames", message)
        else:
            self.input_errors.add(self.name, InputError(message))


def _make_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts frame2 before frame10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _check_readable(path: Path) -> None:
    """Raise `InputError` unless `path` is a regular file that can be opened."""
    try:
        if not is_file(path):
            cause = "not a regular file; pipe it in as y4m" if path_exists(path) else "no such file"
            raise InputError(f"{path}: {cause}")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
