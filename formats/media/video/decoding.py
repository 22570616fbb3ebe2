"""Decoding of one file or pipe with FFmpeg: intact frames, their times, and any corruption."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.signals import SignalDeferrer
from cliste_cli.formats.media.video.truncation import TruncationDetector
from cliste_cli.picture import Pixels
from cliste_cli.video.planes import Shape

DEFAULT_FRAME_RATE = Fraction(25)
Y4M = "yuv4mpegpipe"
# y4m has no tag for its colour matrix and is read as BT.601, so the sender must convert.
Y4M_CONVERSION_COMMAND = (
    f"ffmpeg -i VIDEO -vf scale=out_color_matrix=bt601 -pix_fmt yuv444p -f {Y4M} -"
)
DTS_ONLY_DEMUXERS = "avi", "asf"  # their containers store no presentation timestamps
# These demuxers return the incomplete data at the end of a truncated file as a normal packet.
PARTIAL_PACKET_DEMUXERS = "mpeg", "gif", "mjpeg", "jpeg_pipe"
IDENTITY_DISPLAY_MATRIX = 1, 0, 0, 0, 1  # the first five elements of the 3×3 matrix
UNKNOWN_FRAME_COUNT = 1 << 30  # the frame count in the header of an AVI written to a pipe


class PipeReader:
    """A file object for FFmpeg that returns bytes as they arrive, and ends on an interruption."""

    def __init__(self, file: Any, interruption: SignalDeferrer) -> None:
        self.file, self.interruption = file, interruption
        self.probe_bytes = bytearray()  # read before the container format was known
        self._detector: TruncationDetector | None = None

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or b"" at the end of the stream or after a signal."""
        data = b""
        with self.interruption.allow_interrupt():
            data = b"" if self.interruption.pending_signal else self.file.read1(size)
        if self._detector:
            self._detector.update(data)
        else:
            self.probe_bytes += data
        return data

    def attach_detector(self, detector: TruncationDetector) -> None:
        """Pass the bytes read so far, and all later ones, to `detector`."""
        detector.update(bytes(self.probe_bytes))
        self._detector, self.probe_bytes = detector, bytearray()


def open_container(source: Path | PipeReader, name: str) -> InputContainer:
    """Return `source` opened for demuxing, or raise an `InputError` that calls it `name`."""
    try:
        # A playlist may refer to other files, but not to network resources.
        options = {"protocol_whitelist": "file"}
        target = cast(str, source) if isinstance(source, PipeReader) else f"file:{source}"
        return av.open(target, "r", options=options)
    except (av.FFmpegError, EOFError) as error:
        if isinstance(source, Path):
            raise InputError(f"{name}: not a video, or cut off before its index") from error
        source.interruption.raise_pending_signal()
        if not source.probe_bytes:
            raise InputError(f"{name} is empty: the stage before this one failed") from error
        raise InputError(f"{name} is not y4m; pipe it through {Y4M_CONVERSION_COMMAND}") from error


def get_start_time(container: InputContainer) -> Fraction:
    """Return the timestamp of `container`, in seconds, that counts as time 0.

    Players and `ffmpeg -ss` use the same origin. FFmpeg rounds it to microseconds, so the closest
    of the streams' exact start times is returned.
    """
    if container.start_time is None:
        return Fraction(0)
    rounded_time = Fraction(container.start_time, av.time_base)
    exact_times = (
        stream.start_time * stream.time_base
        for stream in container.streams
        if stream.start_time is not None and stream.time_base
    )
    return min(exact_times, key=lambda time: abs(time - rounded_time), default=rounded_time)


class VideoDecoder:
    """Decodes the main video stream of `container`, skipping and recording corrupt data.

    `source` is what the container was opened from, and `name` is used in error messages.
    """

    def __init__(self, container: InputContainer, source: Path | PipeReader, name: str) -> None:
        stream = cast(av.VideoStream | None, container.streams.best("video"))
        if stream is None or stream.cctx is None:
            raise InputError(f"{name}: has no video stream that can be decoded")
        self.container, self.stream = container, stream
        rate = stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE
        self.frame_rate = Fraction(rate.numerator, rate.denominator)
        self.frame_count = stream.frames if 0 < stream.frames < UNKNOWN_FRAME_COUNT else None
        ratio = stream.sample_aspect_ratio or Fraction(1)
        self.pixel_aspect_ratio = Fraction(ratio.numerator, ratio.denominator)  # width / height
        self._demuxer, self._start_time = container.format.name, get_start_time(container)
        self._detector = TruncationDetector(self._demuxer)
        if isinstance(source, PipeReader):
            source.attach_detector(self._detector)
        else:
            self._detector.scan_file(source)
        self._unassigned_dts: deque[int] = deque()  # only for DTS_ONLY_DEMUXERS
        self._decoded_count = 0
        self._last_packet_end = 0  # a byte offset
        self._first_corrupt_index: int | None = None

    def iter_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield the time in seconds and the frame, for each intact frame.

        Times increase strictly. Where timestamps jump back, as between concatenated recordings,
        the times continue from the previous frame.
        """
        period = 1 / float(self.frame_rate)
        last_time, offset = None, 0.0
        for frame in self._iter_intact_frames():
            expected_time = 0.0 if last_time is None else last_time + period
            timestamp = self._read_timestamp(frame)
            if (
                timestamp is not None
                and last_time is not None
                and timestamp + offset < last_time - period / 2
            ):
                offset = expected_time - timestamp
            time = expected_time if timestamp is None else timestamp + offset
            last_time = time if last_time is None or time > last_time else last_time + period / 1000
            yield last_time, frame

    def describe_corruption(self) -> str | None:
        """Return a message if the video was truncated or corrupt. Call it after the last frame."""
        if self._is_truncated():
            return f"cut off after {self._decoded_count} frames"
        if self._first_corrupt_index is not None:
            return f"damaged or cut off near frame {self._first_corrupt_index}"
        return None

    def _is_truncated(self) -> bool:
        byte_count = self._detector.byte_count
        if self._demuxer == Y4M:
            return self._last_packet_end < byte_count
        entries = self.stream.index_entries
        indexed_end = entries[-1].pos + entries[-1].size if len(entries) else 0
        return self._detector.is_truncated() or (
            self._demuxer.startswith("mov") and indexed_end > byte_count
        )

    def _read_timestamp(self, frame: av.VideoFrame) -> float | None:
        """Return the presentation time of `frame` in seconds, if known. Call it once per frame."""
        ticks = self._pop_dts(frame) if self._unassigned_dts else frame.pts
        time_base = self.stream.time_base
        if ticks is None or not time_base:
            return None
        return float(ticks * time_base - self._start_time)

    def _pop_dts(self, frame: av.VideoFrame) -> int:
        """Return the decoding timestamp that serves as the presentation timestamp of `frame`.

        Frames leave the decoder in presentation order, `reorder_depth` packets late. Timestamps
        older than that belong to packets that produced no frame, and are discarded.
        """
        depth, queue = self.stream.cctx.reorder_depth, self._unassigned_dts
        while frame.dts is not None and len(queue) > depth + 1 and queue[depth + 1] <= frame.dts:
            queue.popleft()
        return queue.popleft()

    def _iter_intact_frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._iter_complete_packets():
            self._last_packet_end = (packet.pos or 0) + packet.size
            if self._demuxer in DTS_ONLY_DEMUXERS and packet.dts is not None:
                self._unassigned_dts.append(packet.dts)
            yield from self._decode_packet(packet)
        # After a truncation, the frames in the reorder buffer may follow lost ones. Without
        # presentation timestamps their times are unknown, so the decoder is not flushed.
        if not (self._unassigned_dts and self._is_truncated()):
            yield from self._decode_packet(None)

    def _iter_complete_packets(self) -> Iterator[Any]:
        """Yield the packets, except a last one that may be incomplete in a truncated video."""
        buffered: list[Any] = []
        lookahead_count = int(self._demuxer in PARTIAL_PACKET_DEMUXERS)
        try:
            for packet in self.container.demux(self.stream):
                if packet.size:
                    buffered.append(packet)
                if len(buffered) > lookahead_count:
                    yield buffered.pop(0)
        except av.FFmpegError:
            self._record_corruption()
        if buffered and not self._is_truncated():
            yield from buffered

    def _decode_packet(self, packet: Any) -> Iterator[av.VideoFrame]:
        """Yield the intact frames that `packet` completes. None flushes the decoder."""
        if packet is not None and packet.is_corrupt:
            self._record_corruption()
            return
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError:
            self._record_corruption()
            return
        for frame in frames:
            if frame.is_corrupt:
                self._record_corruption()
                continue
            self._decoded_count += 1
            yield frame

    def _record_corruption(self) -> None:
        if self._first_corrupt_index is None:
            self._first_corrupt_index = self._decoded_count


class OrientedFrame:
    """A decoded `frame`, rotated and mirrored according to its display matrix.

    `converters` is a cache by output shape, shared between frames, since each is slow to set up.
    """

    def __init__(self, frame: av.VideoFrame, converters: dict[Shape, VideoReformatter]) -> None:
        self._frame, self._converters = frame, converters
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # x' = ax + cy, y' = bx + dy
        a, b, _, c, d = (
            np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if matrix is not None
            else IDENTITY_DISPLAY_MATRIX
        )
        self.is_transposed = abs(b) > abs(a)
        scales = (b, c) if self.is_transposed else (d, a)
        self._row_step, self._column_step = (-1 if scale < 0 else 1 for scale in scales)
        self.shape = (
            (frame.width, frame.height) if self.is_transposed else (frame.height, frame.width)
        )

    def to_pixels(self, shape: Shape) -> Pixels:
        """Return upright RGB of `shape` (height, width), by the frame's colour matrix and range."""
        height, width = shape[::-1] if self.is_transposed else shape
        converter = self._converters[shape] = self._converters.get(shape) or VideoReformatter()
        method = "BILINEAR" if shape == self.shape else "AREA"
        rgb = converter.reformat(
            self._frame, width, height, "rgb24", interpolation=method, threads=1
        )
        pixels = rgb.to_ndarray().swapaxes(0, int(self.is_transposed))
        return np.ascontiguousarray(pixels[:: self._row_step, :: self._column_step], np.uint8)
