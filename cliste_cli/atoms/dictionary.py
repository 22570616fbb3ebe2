"""The learned dictionary: atoms, their co-occurrence counts and spectra, and exemplars.

A site is a position at which a patch is assigned to an atom. A patch's key is its thumbnail of
`KEY_CELLS` × `KEY_CELLS` cell means, by which it is compared with atoms. A cell here is such a
subdivision of a patch, not the codec's cell.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Pixels

type Floats = NDArray[np.float32]
type Ints = NDArray[np.int64]

KEY_CELLS = 4  # cells along each side of a patch's key
SPECTRUM_SIZE = 64  # side, in pixels, of the window that a spectrum is measured in
# The eight neighbours of a site, as (dy, dx) in patches, and their 28 pairs, as indices.
NEIGHBOUR_OFFSETS = np.array([(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx])
NEIGHBOUR_PAIRS = np.array(list(combinations(range(len(NEIGHBOUR_OFFSETS)), 2)))


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A crop of the training picture `name`, whose top left corner is at (`x`, `y`) there."""

    name: str
    x: int
    y: int
    pixels: Pixels

    @cached_property
    def key(self) -> Floats:
        """The flattened 16×16 RGB thumbnail by which exemplars are compared."""
        thumbnail = cv2.resize(self.pixels, (16, 16), interpolation=cv2.INTER_AREA)
        return np.asarray(thumbnail, np.float32).ravel()

    @property
    def greyscale(self) -> Floats:
        """The mean of the three channels, as (height, width)."""
        return np.asarray(cv2.transform(self.pixels, np.full((1, 3), 1 / 3)), np.float32)


@dataclass
class AtomDictionary:
    """Atoms, and the counts from which their relations are scored.

    With one scale, an atom is an RGB patch on a fixed grid. With several, it is a greyscale
    residual (a patch minus its mean) that matches at any position, scale, contrast and sign, and
    it has the gradient spectrum (see `spectra`) of the regions where it occurred.

    The atom index `capacity` is the null atom: a hidden, low-contrast or out-of-bounds patch.
    """

    scale_count: int
    atoms: Floats  # (capacity, patch_size, patch_size, channel): RGB in 0..1, or one signed channel
    wins: Ints  # (capacity,) number of patches assigned to each atom; unused atoms come last
    counts: Ints  # (neighbour pair, first neighbour's atom, second neighbour's atom, centre atom)
    # (capacity or 0, SPECTRUM_SIZE, SPECTRUM_SIZE // 2 + 1) per atom, a sum of spectra of mean 1
    spectra: Floats
    picture_count: int = 0  # pictures learned from so far
    exemplars: list[Exemplar] = field(default_factory=list)  # source pixels for large holes

    @classmethod
    def create_empty(cls, patch_size: int, scale_count: int, capacity: int) -> AtomDictionary:
        """Return an untrained dictionary of `scale_count` scales.

        It has room for `capacity` atoms whose side is `patch_size` pixels, which must be a multiple
        of `KEY_CELLS`.
        """
        channel_count, spectrum_count = (3, 0) if scale_count == 1 else (1, capacity)
        return cls(
            scale_count,
            np.zeros((capacity, patch_size, patch_size, channel_count), np.float32),
            np.zeros(capacity, np.int64),
            np.zeros((len(NEIGHBOUR_PAIRS), capacity + 1, capacity + 1, capacity), np.int64),
            np.zeros((spectrum_count, SPECTRUM_SIZE, SPECTRUM_SIZE // 2 + 1), np.float32),
        )

    @property
    def patch_size(self) -> int:
        """The side of an atom, in pixels."""
        return int(self.atoms.shape[1])

    @property
    def capacity(self) -> int:
        """The maximum number of atoms."""
        return len(self.atoms)

    @property
    def atom_count(self) -> int:
        """The number of atoms in use."""
        return int(np.count_nonzero(self.wins))

    def count_cooccurrences(self, centres: Ints, contexts: Ints) -> None:
        """Add the atoms `centres` (n,) with their neighbours `contexts` (n, 8) to `counts`.

        A neighbour may be the null atom, but a centre must not.
        """
        first, second = contexts[:, NEIGHBOUR_PAIRS[:, 0]], contexts[:, NEIGHBOUR_PAIRS[:, 1]]
        _, side, _, capacity = self.counts.shape
        # np.add.at is faster with flat indices.
        row_starts = ((np.arange(len(NEIGHBOUR_PAIRS)) * side + first) * side + second) * capacity
        np.add.at(self.counts.reshape(-1), (row_starts + centres[:, None]).ravel(), 1)


def compute_patch_keys(patches: Floats) -> Floats:
    """Return the cell means (n, KEY_CELLS² · channel) of `patches` (n, side, side, channel)."""
    patch_count, side, _, channel_count = patches.shape
    cells = patches.reshape(
        patch_count, KEY_CELLS, side // KEY_CELLS, KEY_CELLS, side // KEY_CELLS, channel_count
    )
    means: Floats = cells.mean((2, 4))
    return means.reshape(patch_count, KEY_CELLS * KEY_CELLS * channel_count)


def gather_neighbours(sites: Ints, rows: Ints, columns: Ints, step: int, fill_value: int) -> Ints:
    """Return the eight neighbours (n, 8), `step` entries away, of `sites[rows, columns]`.

    A neighbour outside `sites` is `fill_value`.
    """
    padded = np.pad(sites, step, constant_values=fill_value)
    dy, dx = (NEIGHBOUR_OFFSETS.T + 1) * step
    neighbours: Ints = padded[rows[:, None] + dy, columns[:, None] + dx]
    return neighbours
