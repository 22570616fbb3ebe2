"""Extraction of time spans of a video file, with their audio, by copying the packets."""

from bisect import bisect_right
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from cliste_cli.formats.media.video.decoding import (
    DEFAULT_FRAME_RATE,
    get_start_time,
    open_container,
)
from cliste_cli.formats.media.video.packets import (
    TimedPacket,
    copy_creation_time,
    iter_timed_packets,
)
from cliste_cli.formats.media.video.reader import VideoReader
from cliste_cli.formats.media.video.writer import translate_ffmpeg_errors

# The muxers whose names differ from their demuxers', by demuxer or by demuxer and file suffix.
MUXERS = {
    "mov": "mp4",
    "mov.mov": "mov",
    "matroska.webm": "webm",
    "mpeg": "vob",
    "jpeg_pipe": "mjpeg",
}
STREAM_COPY_ERROR = "the video's streams cannot be copied into this clip"
MAX_AUDIO_LAG_SECONDS = 10.0  # by which a file's audio packets may follow its video packets


@dataclass(frozen=True)
class TimeSpan:
    """An interval in seconds, on the time line of `VideoReader`'s frames."""

    start: float
    end: float


def copy_spans(video: VideoReader, spans: Mapping[Path, TimeSpan]) -> dict[Path, Path]:
    """Write each of `spans` of `video` to a file, starting at the preceding keyframe.

    `spans` is keyed by output paths without a suffix. Returns the file written for each key. The
    clips have the video's container format, or Matroska if FFmpeg cannot write that. The video is
    read twice, regardless of the number of spans.
    """
    with open_container(video.path, video.name) as source:
        stream, (muxer, suffix) = _get_video_stream(source), _choose_format(source, video.path)
        rate = video.frame_rate if video.is_retimed else stream.guessed_rate or DEFAULT_FRAME_RATE
        packet_table = sorted(
            (timed_packet.time, timed_packet.packet.is_keyframe)
            for timed_packet in iter_timed_packets(source, [stream], rate)
        )
        times = [time for time, _ in packet_table]
        keyframe_times = [time for time, is_keyframe in packet_table if is_keyframe] or times[:1]
        # An edit list may hide the first frames, which must then be hidden in a clip too.
        stream_start = float((stream.start_time or 0) * stream.time_base) - get_start_time(source)
        first_visible_time = max(times[0], stream_start)

    def to_packet_time(time: float) -> float:
        """Undo `--fps`, which replaces the file's own timestamps."""
        return times[min(max(round(time * rate), 0), len(times) - 1)] if video.is_retimed else time

    def find_keyframe_time(time: float) -> float:
        return keyframe_times[max(bisect_right(keyframe_times, to_packet_time(time)) - 1, 0)]

    clip_paths = {path: path.with_name(path.name + suffix) for path in spans}
    pending = sorted(
        (find_keyframe_time(span.start), to_packet_time(span.end), clip_paths[path])
        for path, span in spans.items()
    )
    with open_container(video.path, video.name) as source, ExitStack() as stack:
        streams = [
            _get_video_stream(source),
            *(track for track in source.streams.audio if track.cctx),
        ]
        writers: list[_ClipWriter] = []
        for timed_packet in iter_timed_packets(source, streams, rate):
            while pending and timed_packet.time >= pending[0][0]:
                start, end, clip_path = pending.pop(0)
                origin = max(start, first_visible_time)
                writer = _ClipWriter(clip_path, muxer, TimeSpan(start, end), origin, streams)
                copy_creation_time(source, writer.container, origin - first_visible_time)
                writers.append(stack.enter_context(closing(writer)))
            for writer in writers:
                writer.write_if_in_span(timed_packet)
            while writers and timed_packet.time > writers[0].span.end + MAX_AUDIO_LAG_SECONDS:
                writers.pop(0).close()
            if not (writers or pending):
                break
    return clip_paths


def _get_video_stream(source: InputContainer) -> Any:
    return source.streams.best("video")


def _choose_format(source: InputContainer, path: Path) -> tuple[str, str]:
    """Return the muxer and the file suffix for clips of `source`, which was opened from `path`."""
    demuxer, suffix = source.format.name.partition(",")[0], path.suffix.lower()
    muxer = MUXERS.get(demuxer + suffix, MUXERS.get(demuxer, demuxer))
    try:
        av.ContainerFormat(muxer, "w")
    except ValueError:
        return "matroska", ".mkv"
    return muxer, suffix


class _ClipWriter:
    """Writes the packets in `span` to `path`, where the source time `origin` becomes time 0."""

    def __init__(
        self, path: Path, muxer: str, span: TimeSpan, origin: float, source_streams: list[Any]
    ) -> None:
        self.name, self.span, self.origin = path.name, span, origin
        with translate_ffmpeg_errors(self.name, STREAM_COPY_ERROR):
            # Bit-exact, so that a repeated run writes identical bytes.
            self.container = av.open(f"file:{path}", "w", muxer, {"fflags": "+bitexact"})
            self.streams = {
                stream.index: self.container.add_stream_from_template(stream, True)
                for stream in source_streams
            }

    def write_if_in_span(self, timed_packet: TimedPacket) -> None:
        """Copy `timed_packet` if it is presented after the span's start and decoded before its end.

        A frame that is presented after the end may be a reference for an earlier one.
        """
        pts, dts, _ = timed_packet.timestamps
        source_stream, time = timed_packet.source_stream, timed_packet.time
        delay = 0 if pts is None or dts is None else (pts - dts) * source_stream.time_base
        if self.span.start <= time and time - delay <= self.span.end:
            with translate_ffmpeg_errors(self.name, STREAM_COPY_ERROR):
                timed_packet.copy_to_stream(self.streams[source_stream.index], self.origin)

    def close(self) -> None:
        """Finish the file. May be called more than once."""
        with translate_ffmpeg_errors(self.name, STREAM_COPY_ERROR):
            self.container.close()
