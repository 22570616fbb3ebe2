"""A memory's pictures, with the file metadata and the indices that the search for copies uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from cliste_cli.picture import OriginalInfo, Pixels
from cliste_cli.retrieval.candidates.global_hash import GlobalHashIndex, compute_dct_signature
from cliste_cli.retrieval.cue import MIN_CUE_SIDE
from cliste_cli.retrieval.index import KeypointHashTable, SearchIndex
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE

MAX_OCTAVE_SAMPLES = 32_768  # the keypoints of a thumbnail's larger octaves are left out
LOSSLESS_SUFFIXES = ".png", ".tif", ".tiff", ".bmp"


@dataclass(frozen=True)
class GalleryEntry:
    """The metadata of one picture."""

    name: str
    pixel_digest: str
    original: OriginalInfo
    file_size: int = 0  # in bytes, if it is known
    modified_time: int = 0
    extra_content_digest: str = ""  # of the file's later frames, or its transparency
    capture_time: str = ""  # from the camera, with or without a fraction of a second

    @property
    def area(self) -> int:
        return self.original.width * self.original.height

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Lowest for the likeliest original. A missing file can replace no other."""
        is_missing, name = self.original.path is None, self.name
        return is_missing, -self.area, -self.file_size, self.modified_time, len(name), name

    @property
    def edit_sort_key(self) -> tuple[int, int, int]:
        """Lowest for the likelier source of an edit, which may make a file larger."""
        return -self.area, self.modified_time, len(self.name)

    def has_conflicting_metadata(self, other: Self) -> bool:
        """Return whether `other` has other extra content, or another capture time as in a burst."""
        shorter, longer = sorted((self.capture_time, other.capture_time), key=len)
        is_simultaneous = longer.startswith(shorter)
        return self.extra_content_digest != other.extra_content_digest or not is_simultaneous

    def is_possible_upscale_of(self, other: Self) -> bool:
        """Return whether this file is lossy, larger and newer, and `other` is lossless."""
        is_lossless = [entry.name.lower().endswith(LOSSLESS_SUFFIXES) for entry in (self, other)]
        is_newer = self.modified_time > other.modified_time
        return is_lossless == [False, True] and self.area > other.area and is_newer


class Gallery:
    """The `entries` of `index` by picture id. `render` decodes the stored pixels of one. `ranks`
    numbers the pictures from 0, the likeliest original."""

    def __init__(
        self,
        index: SearchIndex,
        entries: Mapping[int, GalleryEntry],
        render: Callable[[int], Pixels],
    ) -> None:
        self.index, self.entries, self.get_pixels = index, entries, lru_cache(8)(render)
        ids = sorted(entries, key=lambda picture_id: entries[picture_id].sort_key)
        self.ranks = {picture_id: rank for rank, picture_id in enumerate(ids)}
        self.identical_to: dict[int, int] = {}  # a picture → a better one with the same pixels
        best_ids: dict[object, int] = {}
        for picture_id in ids:
            entry = entries[picture_id]
            content = entry.pixel_digest, entry.original[:2], entry.extra_content_digest
            if (best_id := best_ids.setdefault(content, picture_id)) != picture_id:
                self.identical_to[picture_id] = best_id
        self.keypoint_index = _merge_keypoints(index, list(best_ids.values()))
        self.signatures = {
            picture_id: compute_dct_signature(index.get_luma(picture_id))
            for picture_id in best_ids.values()
            if min(index.get_size(picture_id)) >= MIN_CUE_SIDE
        }
        self.hash_index = GlobalHashIndex(self.signatures)


def _merge_keypoints(index: SearchIndex, picture_ids: list[int]) -> SearchIndex:
    """Return an index of one segment that serves only to look up the coarser keypoints of
    `picture_ids`. A lookup then costs the same however many segments the memory has."""
    areas = (index.sizes // THUMBNAIL_SCALE).prod(axis=1)
    selected_mask, keypoint_sets = np.isin(np.arange(len(areas)), picture_ids), []
    for first_id, segment in index.enumerate_segments():
        table = segment.load_keypoints()
        codes, frames = (a.read_range(0, len(a.values)) for a in (table.codes, table.frames))
        positions, octaves = frames.astype(np.int64) >> 16, frames.astype(np.int64) >> 8 & 15
        ids = first_id + segment.find_picture_rows(positions, THUMBNAIL_SCALE)
        mask = selected_mask[ids] & (areas[ids] >> 2 * octaves <= MAX_OCTAVE_SAMPLES)
        keypoint_sets.append((codes[mask], frames[mask] + (int(areas[:first_id].sum()) << 16)))
    merged = KeypointHashTable.from_keypoints(keypoint_sets)
    segment = replace(index.segments[0], sizes=index.sizes, load_keypoints=lambda: merged)
    return SearchIndex([segment])
