"""The bundle store: pictures superposed under named roles, in one grid of hypervectors.

See man/stores/bundle.txt for the format.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from cliste_cli.formats.storage.arrays import Array, ArrayWriter, write_array
from cliste_cli.formats.storage.collection import CorruptionHandler, PictureEntry, PictureRecord
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.memory.percepts import StoredBinding
from cliste_cli.picture import Picture, compute_region_grid, to_grid
from cliste_cli.vsa.codes import PerceptDtype, dequantise_percepts
lazy from cliste_cli.codec.tiling import decode_latents
lazy from cliste_cli.vsa.quantiser import quantise_percepts
lazy from cliste_cli.vsa.roles import RoleBinding


@dataclass(frozen=True, kw_only=True)
class RoleEntry(PictureEntry):
    """One picture of a bundle, as the header lists it."""

    role: str  # name of the role that the picture is bound to


@dataclass(frozen=True, kw_only=True)
class BundleHeader(Header):
    """The root attributes of a bundle store. Field names are part of the file format."""

    kind = "bundle"
    roles: list[RoleEntry]  # in the row order of the array `role_keys`
    grid: tuple[int, int]  # rows and columns of regions
    codecs: tuple[str]  # name of the codec, embedded as the group codec-NAME
    bindings: tuple[str]  # name of the binding, embedded as the group binding-NAME
    ragged: bool = False  # whether each grid row is only as long as the widest picture in it


def _compute_row_lengths(entries: Iterable[PictureEntry], is_ragged: bool) -> list[int]:
    """Return the number of regions that are stored for each row of the grid."""
    shapes = np.array([compute_region_grid(entry.height, entry.width) for entry in entries])
    covers_row = np.arange(shapes[:, 0].max())[:, None] < shapes[:, 0]  # (row, picture)
    return list(np.where(covers_row | (not is_ragged), shapes[:, 1], 0).max(axis=1).tolist())


def write_bundle(
    directory: Path,
    records_by_role: Mapping[str, PictureRecord],
    roles: RoleBinding,
    dtype: PerceptDtype,
    codec: StoredCodec,
) -> BundleHeader:
    """Superpose pictures, write the bundle's arrays into `directory` and return its header.

    Pictures are aligned at the top left corner. The grid is ragged if a rectangular one would
    have more regions than the pictures have in total.

    Args:
        records_by_role: Each role's picture, with the column `latents` (regions, 8, 8, 64).
        roles: The role keys, in the order of `records_by_role`.
        dtype: The number format of the stored hypervectors.
        codec: The codec that produced the latents. It is embedded in the store.
    """
    records = records_by_role.values()
    grids = [
        record.arrays["latents"].reshape(
            *compute_region_grid(record.entry.height, record.entry.width), 8, 8, 64
        )
        for record in records
    ]
    row_count, column_count = np.max([grid.shape[:2] for grid in grids], axis=0).tolist()
    is_ragged = row_count * column_count > sum(len(record.arrays["latents"]) for record in records)
    binding = StoredBinding(roles.binding, dtype)
    percept_writer = ArrayWriter(directory / "percepts", ("region", "component"))
    gain_writer = ArrayWriter(directory / "gains", ("region",))
    row_lengths = _compute_row_lengths((record.entry for record in records), is_ragged)
    zero_taps = np.zeros(1, np.float32)  # disables noise shaping
    for row, row_length in enumerate(row_lengths):
        for start in range(0, row_length, binding.regions_per_block):
            stop = min(start + binding.regions_per_block, row_length)
            blocks = [grid[row, start:stop] if row < len(grid) else grid[0, :0] for grid in grids]
            vectors = roles.bundle_latents(blocks, stop - start)
            codes, gains = quantise_percepts(vectors, dtype, zero_taps)
            percept_writer.append(codes)
            gain_writer.append(gains)
    percept_writer.close()
    gain_writer.close()
    write_array(directory / "role_keys", roles.keys, ("role", "component"))
    write_array(directory / "emphasis", roles.channel_gains, ("channel",))
    binding.copy_into(directory)
    codec.copy_into(directory)
    return BundleHeader(
        roles=[
            RoleEntry(role=role, **asdict(replace(record.entry, origin="")))
            for role, record in records_by_role.items()
        ],
        grid=(row_count, column_count),
        codecs=(codec.name,),
        bindings=(binding.name,),
        ragged=is_ragged,
    )


class BundleReader:
    """An open bundle, with the decoding interface of `EncodedStore`. Its names are its roles."""

    def __init__(self, path: Path) -> None:
        self.store = store = open_store(path, BundleHeader)
        self.names = [entry.role for entry in store.header.roles]
        self.codec = StoredCodec(store.open_subgroup(f"codec-{store.header.codecs[0]}"))
        self.binding = StoredBinding.from_group(
            store.open_subgroup(f"binding-{store.header.bindings[0]}")
        )
        self.roles = RoleBinding(
            self.binding.keys, store.read_array("role_keys"), store.read_array("emphasis")
        )

    def close(self) -> None:
        """Do nothing: the job that reads a bundle holds its lock, not this reader."""

    def select_decoding_codecs(
        self, codec: StoredCodec | None, names: object = None
    ) -> dict[str, StoredCodec]:
        """Return a mapping from the bundle's codec name to the codec that will decode it.

        That is `codec` if given, which must be able to decode the bundle. `names` is ignored,
        since all roles have the same codec.
        """
        (codec or self.codec).check_can_decode(self.codec.name)
        return {self.codec.name: codec or self.codec}

    def decode_pictures(
        self,
        names: Sequence[str],
        codec: StoredCodec | None = None,
        device: str = "auto",
        on_corruption: CorruptionHandler | None = None,
    ) -> Iterator[Picture]:
        """Yield the picture of each role in `names`, decoded on `device`.

        `codec` defaults to the bundle's own. `on_corruption` is never called, since corruption
        affects every role.
        """
        role_indices = map(self.names.index, names)
        entries = self.store.header.roles
        grids = ((entries[index], self._read_latents(index)) for index in role_indices)
        network = (codec or self.codec).load(device)
        for entry, pixels in decode_latents(network, grids, encoding_codec_name=self.codec.name):
            yield Picture(entry.role, pixels[: entry.height, : entry.width])

    def _read_latents(self, role_index: int) -> Array:
        """Unbind one role and return its latents (cell rows, cell columns, 64)."""
        header = self.store.header
        entry = header.roles[role_index]
        row_count, column_count = compute_region_grid(entry.height, entry.width)
        row_offsets = [0, *accumulate(_compute_row_lengths(header.roles, header.ragged))]
        percepts, gains = self.store.open_array("percepts"), self.store.read_array("gains")
        latent_rows = []
        for start in row_offsets[:row_count]:
            stop = start + column_count
            codes = percepts.read(start, stop)
            vectors = dequantise_percepts(codes, gains[start:stop], self.binding.dtype)
            latent_rows.append(self.roles.extract_latents(vectors, role_index))
        return to_grid(np.concatenate(latent_rows), column_count)
