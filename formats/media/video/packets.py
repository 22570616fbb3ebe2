"""Encoded packets with times on the frames' time line, and their copying to another container."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.container import InputContainer, OutputContainer

from cliste_cli.formats.media.video.decoding import get_start_time


class TimedPacket(NamedTuple):
    """A packet with its original stream and timestamps, which muxing overwrites in `packet`."""

    packet: Any
    source_stream: Any
    time: float  # the presentation time, in seconds
    time_offset: float  # seconds added to the timestamps, for the start time and any resets
    timestamps: tuple[int | None, int | None, int]  # pts, dts and duration, in the stream's ticks

    def copy_to_stream(self, stream: Any, start_time: float) -> None:
        """Mux the packet into `stream`, whose time 0 is the source's `start_time`, in seconds."""
        time_base, packet = self.source_stream.time_base, self.packet
        offset = round((self.time_offset - start_time) / time_base)
        *timestamps, packet.duration = self.timestamps
        packet.pts, packet.dts = (
            ticks if ticks is None else ticks + offset for ticks in timestamps
        )
        packet.stream, packet.time_base = stream, time_base
        stream.container.mux(packet)


def iter_timed_packets(
    container: InputContainer, streams: Sequence[Any], frame_rate: Fraction
) -> Iterator[TimedPacket]:
    """Yield the intact packets of `streams`, up to the end of `container` or a demuxing error.

    A packet without a timestamp follows its predecessor at `frame_rate`. Where timestamps jump
    back, as between concatenated recordings, the times continue from the previous packet.
    """
    last_packets: dict[int, TimedPacket] = {}  # by stream index
    start_time = float(get_start_time(container))
    with suppress(av.FFmpegError):
        for packet in container.demux(list(streams)):
            if not packet.size or packet.is_corrupt:
                continue
            stream: Any = packet.stream
            time_base = float(stream.time_base)
            expected_time, offset = 0.0, -start_time
            if last := last_packets.get(stream.index):
                expected_time, offset = last.time + 1 / frame_rate, last.time_offset
                _, last_dts, last_duration = last.timestamps
                if last_dts is not None and packet.dts is not None and packet.dts < last_dts:
                    offset += (last_dts + max(last_duration, 1) - packet.dts) * time_base
            ticks = packet.dts if packet.pts is None else packet.pts
            time = expected_time if ticks is None else ticks * time_base + offset
            timestamps = packet.pts, packet.dts, packet.duration or 0
            last_packets[stream.index] = TimedPacket(packet, stream, time, offset, timestamps)
            yield last_packets[stream.index]


def copy_creation_time(
    source: InputContainer, target: OutputContainer, offset_seconds: float = 0
) -> None:
    """Set the creation time of `target` to that of `source`, if valid, plus `offset_seconds`.

    No other tag is copied, because tags may reveal where the video was recorded.
    """
    with suppress(KeyError, ValueError, OverflowError):
        creation_time = datetime.fromisoformat(source.metadata["creation_time"])
        creation_time += timedelta(seconds=offset_seconds)
        target.metadata["creation_time"] = f"{creation_time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
