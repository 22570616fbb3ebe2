"""The base class of the readers of latents stores and memories, which hold encoded pictures."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Self

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.storage.arrays import Array
from cliste_cli.formats.storage.collection import (
    CollectionHeader,
    CorruptionHandler,
    PictureEntry,
    Segment,
)
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.locks import acquire_shared_lock
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.picture import Picture
lazy from cliste_cli.codec.network import Codec
lazy from cliste_cli.codec.tiling import decode_latents


@dataclass(frozen=True, kw_only=True)
class EncodedHeader(CollectionHeader):
    """The root attributes that latents stores and memories have in common."""

    codecs: list[str]  # names of the embedded codecs (groups codec-NAME), in order of first use


@dataclass(frozen=True)
class LatentGrid:
    """One picture's latents."""

    entry: PictureEntry
    codec_name: str  # the codec that encoded the picture
    latents: Array  # (cell rows, cell columns, 64), padded to whole regions


class EncodedStore[H: EncodedHeader, S: Segment](ABC):
    """A snapshot of the store at `path`. A shared lock keeps its files on disk until `close`.

    If `input_errors` is given, a segment that is unreadable as a whole is reported to it and
    left out. Otherwise such a segment raises `DamageError`.
    """

    header_type: type[H]

    def __init__(
        self, path: Path | str, *, input_errors: InputErrorCollector | None = None
    ) -> None:
        exit_stack = ExitStack()
        self.close = weakref.finalize(self, exit_stack.close)
        exit_stack.enter_context(acquire_shared_lock(Path(path)))
        self.store = open_store(Path(path), self.header_type)
        self._network_cache: dict[tuple[str, str], Codec] = {}  # by (codec name, device)
        self.segments: list[S] = []
        for segment_name in self.store.header.segments:
            try:
                segment = self._open_segment(self.store.open_subgroup(segment_name))
                if input_errors:
                    self._check_shared_data(segment)
                    self.codecs[self.get_codec_name(segment)].group.read_array("weights")
                self.segments.append(segment)
            except DamageError as error:
                if input_errors is None:
                    raise
                input_errors.add(segment_name, error)

    @abstractmethod
    def _open_segment(self, group: Group) -> S: ...

    @abstractmethod
    def _check_shared_data(self, segment: S) -> None:
        """Raise `DamageError` if data that all pictures of `segment` depend on is corrupt."""

    @abstractmethod
    def get_codec_name(self, segment: S) -> str:
        """Return the name of the codec that encoded the pictures of `segment`."""

    @abstractmethod
    def iter_latents(
        self, names: Collection[str] | None = None, on_corruption: CorruptionHandler | None = None
    ) -> Iterator[LatentGrid]:
        """Yield the latents of the pictures in `names` (by default all), in stored order.

        A corrupt picture is passed to `on_corruption` if given, and otherwise raises `DamageError`.
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def identity(self) -> str:
        """The root's checksum, which identifies the store's content."""
        return self.store.identity

    @property
    def paths(self) -> Sequence[Path]:
        """The store's path, in a sequence as `JobInput` requires."""
        return self.store.paths

    @cached_property
    def entries(self) -> list[PictureEntry]:
        """Every picture's entry, in stored order."""
        return [entry for segment in self.segments for entry in segment.entries]

    @property
    def names(self) -> list[str]:
        """Every picture's name, in stored order."""
        return [entry.name for entry in self.entries]

    @cached_property
    def codecs(self) -> dict[str, StoredCodec]:
        """The embedded codecs by name, in order of first use."""
        names = self.store.header.codecs
        return {name: StoredCodec(self.store.open_subgroup(f"codec-{name}")) for name in names}

    @property
    def newest_codec(self) -> StoredCodec:
        """The codec with the most ancestors. In a tie, the one that was added last."""
        if not self.codecs:
            raise InputError(f"{self.store.path}: holds no pictures")
        return max(reversed(self.codecs.values()), key=lambda codec: len(codec.ancestors))

    def locate_pictures(self, names: Collection[str] | None) -> Iterator[tuple[S, list[int]]]:
        """Yield each segment that holds any of `names`, with their indices in its `entries`.

        `None` selects every picture. An unknown name raises `InputError`.
        """
        selected_names = self._locations.keys() if names is None else set(names)
        if missing_names := [name for name in selected_names if name not in self._locations]:
            raise InputError(f"{self.store.path}: holds no picture named {min(missing_names)}")
        locations = sorted(self._locations[name] for name in selected_names)
        for segment_index, segment_locations in groupby(locations, itemgetter(0)):
            yield self.segments[segment_index], [index for _, index in segment_locations]

    @cached_property
    def _locations(self) -> dict[str, tuple[int, int]]:
        """Picture name → (segment index, index in that segment's `entries`)."""
        return {
            entry.name: (segment_index, entry_index)
            for segment_index, segment in enumerate(self.segments)
            for entry_index, entry in enumerate(segment.entries)
        }

    def select_decoding_codecs(
        self, codec: StoredCodec | None, names: Collection[str] | None = None
    ) -> dict[str, StoredCodec]:
        """Return the decoding codec for each codec that encoded a picture in `names`, by name.

        By default each codec decodes its own pictures. If `codec` is given it decodes them all,
        and must be, or descend from, each of the encoding codecs.
        """
        encoding_codec_names = dict.fromkeys(
            self.get_codec_name(segment) for segment, _ in self.locate_pictures(names)
        )
        if codec:
            for codec_name in encoding_codec_names:
                codec.check_can_decode(codec_name)
        return {codec_name: codec or self.codecs[codec_name] for codec_name in encoding_codec_names}

    def load_network(self, codec: StoredCodec, device: str) -> Codec:
        """Return the network of `codec` on `device`.

        Networks are cached, since loading one takes as long as decoding a small picture.
        """
        if (codec.name, device) not in self._network_cache:
            self._network_cache[codec.name, device] = codec.load(device)
        return self._network_cache[codec.name, device]

    def decode_pictures(
        self,
        names: Collection[str] | None = None,
        codec: StoredCodec | None = None,
        device: str = "auto",
        on_corruption: CorruptionHandler | None = None,
    ) -> Iterator[Picture]:
        """Yield the pictures in `names` (by default all) in stored order, decoded on `device`.

        Each is decoded by `codec` if given, and otherwise by the codec that encoded it.
        `on_corruption` is as for `iter_latents`.
        """
        decoding_codecs = self.select_decoding_codecs(codec, names)
        all_grids = self.iter_latents(names, on_corruption)
        for codec_name, codec_grids in groupby(all_grids, lambda grid: grid.codec_name):
            latents = ((grid.entry, grid.latents) for grid in codec_grids)
            network = self.load_network(decoding_codecs[codec_name], device)
            for entry, pixels in decode_latents(network, latents, encoding_codec_name=codec_name):
                yield Picture(entry.name, pixels[: entry.height, : entry.width])


def describe_decoding_codecs(decoding_codecs: dict[str, StoredCodec]) -> str:
    """Return a suffix for a job's summary that names each encoding and decoding codec.

    `decoding_codecs` comes from `select_decoding_codecs`. The suffix is empty if only one codec
    is involved.
    """
    if len({*decoding_codecs, *(codec.name for codec in decoding_codecs.values())}) < 2:
        return ""
    return "".join(
        f"; written by codec {encoding_codec_name}, read by {decoding_codec.name}"
        for encoding_codec_name, decoding_codec in decoding_codecs.items()
    )
