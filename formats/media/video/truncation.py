"""Detection of truncated videos from the structure of their containers.

FFmpeg's demuxers treat most truncations as a normal end of file, and the duration that they report
is often an estimate. But most containers are a sequence of chunks that declare their own sizes, so
a truncation shows as a chunk that extends past the last byte.
"""

import os
from collections.abc import Callable
from pathlib import Path

MAX_HEADER_BYTES = 288  # enough for any chunk's header; an Ogg page's is the longest
MIN_HEADER_BYTES = 8  # fewer trailing bytes, unless all are 0, are a truncated header
TAIL_BYTES = 128  # at the end of a file, which are searched for the format's end marker
MP4_BOXES = {"ftyp", "styp", "moov", "moof", "mdat", "sidx", "emsg", "free", "skip", "wide", "uuid"}

# Takes a chunk's first MAX_HEADER_BYTES, and returns the distance in bytes to the next header, or
# None if they are not a header. A chunk of unknown size, as written to a pipe, is descended into.
type ChunkSizeParser = Callable[[bytes], int | None]


def _parse_mp4_size(header: bytes) -> int | None:
    if header[4:8].decode("latin-1") not in MP4_BOXES:
        return None
    size = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if size == 1 else size


def _parse_avi_size(header: bytes) -> int | None:
    if not header[:4].isalnum():
        return None
    size = int.from_bytes(header[4:8], "little")
    is_size_unknown = header[:4] in (b"RIFF", b"LIST") and size in (0, 0xFFFF_FFFF)
    return 12 if is_size_unknown else 8 + size + size % 2


def _parse_matroska_size(header: bytes) -> int | None:
    # The ID and the size are variable-length integers, whose leading zeros encode their lengths.
    id_length = 9 - header[0].bit_length()
    size_length = 9 - header[id_length].bit_length()
    if id_length > 4 or size_length > 8:
        return None
    unknown_size = (1 << 7 * size_length) - 1  # all value bits set, so also the mask for them
    size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
    return id_length + size_length + (0 if size == unknown_size else size)


def _parse_asf_size(header: bytes) -> int | None:
    # The GUIDs of the header object and the data object differ only in their first byte.
    is_known = header[1:16] == bytes.fromhex("26b2758e66cf11a6d900aa0062ce6c")
    return int.from_bytes(header[16:24], "little") if is_known else None


def _parse_flv_size(header: bytes) -> int | None:
    # An audio (8), video (9) or script (18) tag has an 11-byte header and a 4-byte trailer.
    if header.startswith(b"FLV"):
        return 4 + int.from_bytes(header[5:9])
    return 15 + int.from_bytes(header[1:4]) if header[0] in (8, 9, 18) else None


def _parse_ogg_size(header: bytes) -> int | None:
    # The 27-byte header ends in a segment count, and is followed by each segment's length.
    return 27 + header[26] + sum(header[27 : 27 + header[26]]) if header[:4] == b"OggS" else None


def _parse_mxf_size(header: bytes) -> int | None:
    if not header.startswith(b"\x06\x0e\x2b\x34"):
        return None
    size_length = max(0, header[16] - 128)  # 0 in the short form of a BER length
    size = int.from_bytes(header[17 : 17 + size_length]) if size_length else header[16]
    return 17 + size_length + size


def _parse_mpeg_size(header: bytes) -> int | None:
    # The start code 0xBA begins a pack header, and a higher one a packet with a 16-bit length.
    if not header.startswith(b"\0\0\1") or header[3] < 0xBA:
        return None
    if header[3] > 0xBA:
        return 6 + int.from_bytes(header[4:6])
    return 14 + header[13] % 8 if header[4] >> 6 else 12  # a pack header of MPEG-2, or of MPEG-1


CHUNK_SIZE_PARSERS: dict[str, ChunkSizeParser] = {  # by the first name of FFmpeg's demuxer
    "mov": _parse_mp4_size,
    "avi": _parse_avi_size,
    "matroska": _parse_matroska_size,
    "asf": _parse_asf_size,
    "flv": _parse_flv_size,
    "ogg": _parse_ogg_size,
    "mxf": _parse_mxf_size,
    "mpeg": _parse_mpeg_size,
}
# For formats without such chunks: whether a file with this length and these last bytes is complete.
TRAILER_CHECKS: dict[str, Callable[[int, bytes], bool]] = {
    "mpegts": lambda length, _: any(length % packet_size == 0 for packet_size in (188, 192, 204)),
    "gif": lambda _, tail: tail.rstrip(b"\0\r\n").endswith(b";"),
    "apng": lambda _, tail: b"IEND" in tail,
    "mjpeg": lambda _, tail: b"\xff\xd9" in tail,
    "jpeg_pipe": lambda _, tail: b"\xff\xd9" in tail,
}


class TruncationDetector:
    """Incrementally parses the chunk sizes of a container in the format of FFmpeg's `demuxer`."""

    def __init__(self, demuxer: str) -> None:
        self._parse_size = CHUNK_SIZE_PARSERS.get(demuxer.partition(",")[0])
        self._is_complete = TRAILER_CHECKS.get(demuxer)
        self._buffer = bytearray()  # starts at the next header
        self._missing_byte_count = 0  # of the current chunk, which have not arrived yet
        self._tail = b""
        self.byte_count = 0

    def update(self, data: bytes) -> None:
        """Consume `data`, the next bytes of the container."""
        self.byte_count += len(data)
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if self._parse_size:
            self._buffer += data[self._missing_byte_count :]
            self._missing_byte_count = max(0, self._missing_byte_count - len(data))
            self._skip_chunks(MAX_HEADER_BYTES)

    def scan_file(self, path: Path) -> None:
        """Consume the file at `path`, reading only the chunk headers and the last bytes."""
        length = path.stat().st_size
        with path.open("rb") as file:
            while self._parse_size and file.tell() + self._missing_byte_count <= length:
                file.seek(self._missing_byte_count, os.SEEK_CUR)
                self._missing_byte_count = 0
                if not (data := file.read(MAX_HEADER_BYTES)):
                    break
                self.update(data)
            file.seek(max(0, length - TAIL_BYTES))
            self.byte_count, self._tail = length, file.read(TAIL_BYTES)

    def is_truncated(self) -> bool:
        """Return whether the container is incomplete. Call it after all bytes are consumed."""
        if self._is_complete:
            return not self._is_complete(self.byte_count, self._tail)
        self._skip_chunks(1)
        has_partial_header = len(self._buffer) < MIN_HEADER_BYTES and any(self._buffer)
        return self._missing_byte_count > 0 or has_partial_header

    def _skip_chunks(self, min_buffered_bytes: int) -> None:
        """Drop chunks from the buffer while it has at least `min_buffered_bytes`."""
        while self._parse_size and len(self._buffer) >= min_buffered_bytes:
            header = bytes(self._buffer[:MAX_HEADER_BYTES]).ljust(MAX_HEADER_BYTES, b"\0")
            size = self._parse_size(header)
            if not size:  # a vendor-specific trailer, or padding: stop parsing
                self._parse_size = None
                return
            self._missing_byte_count = max(0, size - len(self._buffer))
            del self._buffer[:size]
