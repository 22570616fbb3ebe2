"""Copying or transcoding of a video file's audio tracks into a rendering."""

import math
from collections.abc import Collection
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from cliste_cli.formats.media.video.decoding import get_start_time
from cliste_cli.formats.media.video.packets import TimedPacket, iter_timed_packets

_MP4_CODECS = "aac", "ac3", "alac", "eac3", "mp3"
_PCM_CODECS = "pcm_s16le", "pcm_s24le"
# By container format: the encoder for transcoding, and the codecs that players accept in it.
AUDIO_CODECS: dict[str, tuple[str, Collection[str]]] = {
    "mp4": ("aac", _MP4_CODECS),
    "mov": ("aac", (*_MP4_CODECS, *_PCM_CODECS)),
    "matroska": ("aac", (*_MP4_CODECS, *_PCM_CODECS, "dts", "flac", "mp2", "opus", "vorbis")),
    "webm": ("libopus", ("opus", "vorbis")),
}
SAMPLE_RATE = 48_000  # Hz, of transcoded tracks


class AudioMuxer:
    """Adds each audio track of `source` to `target`, transcoded only if the format requires it.

    Adds none to a format outside AUDIO_CODECS, and skips tracks that FFmpeg cannot decode.

    The attribute `start_time` is the source time, in seconds, at which the target begins: the
    earliest of `first_frame_time` and the tracks' start times.
    """

    def __init__(
        self, source: InputContainer, target: OutputContainer, first_frame_time: float
    ) -> None:
        encoder, accepted_codecs = AUDIO_CODECS.get(target.format.name, ("", ()))
        tracks: list[Any] = [track for track in source.streams.audio if encoder and track.cctx]
        track_start_times = [
            max(float(track.start_time * track.time_base), 0) - get_start_time(source)
            for track in tracks
            if track.start_time is not None
        ]
        self.start_time = min([first_frame_time, *track_start_times])
        self._target = target
        # The target's streams, by the index of the source's stream.
        self._copied_streams: dict[int, Any] = {}
        self._transcoded_streams: dict[int, Any] = {}
        for track in tracks:
            if track.cctx.codec.canonical_name in accepted_codecs:
                self._copied_streams[track.index] = stream = target.add_stream_from_template(track)
            else:
                layout = "mono" if track.cctx.channels == 1 else "stereo"
                stream = target.add_stream(encoder, SAMPLE_RATE, layout=layout)
                self._transcoded_streams[track.index] = stream
            stream.metadata["language"] = track.language or "und"
        # The frame rate is a placeholder, used only for packets without a timestamp.
        self._packets = iter_timed_packets(source, tracks, Fraction(1)) if tracks else iter(())
        self._next_packet = next(self._packets, None)

    def write_until(self, time: float) -> None:
        """Write the packets up to the source time `time`, in seconds."""
        while self._next_packet and self._next_packet.time <= time:
            if stream := self._copied_streams.get(self._next_packet.source_stream.index):
                self._next_packet.copy_to_stream(stream, self.start_time)
            else:
                self._transcode_packet(self._next_packet)
            self._next_packet = next(self._packets, None)

    def finish(self) -> None:
        """Write the remaining packets, and flush the encoders."""
        self.write_until(math.inf)
        for stream in self._transcoded_streams.values():
            self._target.mux(stream.encode())

    def _transcode_packet(self, timed_packet: TimedPacket) -> None:
        frames = []
        with suppress(av.InvalidDataError):  # a corrupt packet leaves a short gap
            frames = timed_packet.packet.decode()
        stream = self._transcoded_streams[timed_packet.source_stream.index]
        for frame in frames:
            time = (
                timed_packet.time if frame.time is None else frame.time + timed_packet.time_offset
            )
            frame.time_base = Fraction(1, frame.sample_rate)
            frame.pts = round((time - self.start_time) * frame.sample_rate)
            self._target.mux(stream.encode(frame))
