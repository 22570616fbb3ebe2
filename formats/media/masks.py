"""Reading masks, in which white marks the hidden pixels, and matching them to pictures."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from pathlib import Path, PurePosixPath
from typing import Protocol

import numpy as np

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.media.input_types import (
    PictureInput,
    iter_picture_inputs,
    materialise_pictures,
)
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.sources import PictureSource, PictureSources
from cliste_cli.picture import Mask, Picture

# A pixel is hidden if any channel exceeds this 8-bit level, or is 1 in a mask of only 0 and 1.
MASK_THRESHOLD = 127


class MaskTarget(Protocol):
    """The pictures or videos that masks apply to."""

    @property
    def decode_options(self) -> DecodeOptions:
        """The options with which the inputs are read."""

    @property
    def input_names(self) -> list[str]:
        """The names of all inputs, including bad files and those of other shards."""


class MaskSet:
    """One mask for all pictures, one mask for each page, or many masks that are matched by name.

    Ignoring its suffix, a mask's name must equal the last path components of its picture's name,
    with or without the picture's suffix. A mask that matches several inputs of `target` belongs to
    the best match, or else to none.
    """

    def __init__(self, masks: PictureInput, target: MaskTarget) -> None:
        masks = materialise_pictures(masks)  # it is iterated twice
        decode_options = DecodeOptions(
            max_pixels=target.decode_options.max_pixels, should_hide_transparent=True, is_mask=True
        )
        self.sources = PictureSources(masks, decode_options)
        inputs = list(iter_picture_inputs(masks))
        path = inputs[0] if isinstance(inputs[0], Path) else None
        self.label = str(path) if path else "the masks"  # for error messages
        self._should_match_by_name = (
            len(inputs) > 1 or isinstance(masks, Mapping) or bool(path and path.is_dir())
        )
        self._target = target

    def apply(
        self, pictures: Iterable[Picture], input_errors: InputErrorCollector
    ) -> Iterator[Picture]:
        """Yield `pictures` masked. One with no valid mask goes to `input_errors` instead."""
        for picture in pictures:
            try:
                yield picture.hide(self.read_mask(picture.name, picture.pixels.shape[:2]))
            except InputError as error:
                input_errors.add(picture.name, error)

    def read_mask(self, picture_name: str, expected_shape: tuple[int, ...]) -> Mask:
        """Return the mask of `picture_name`: `expected_shape` (height, width), true if hidden.

        Raises `InputError` if it is missing, ambiguous, unreadable, uniform or of another shape.
        """
        mask_name = (
            self._match_by_name(picture_name)
            if self._should_match_by_name
            else self._match_by_page(picture_name)
        )
        source = self._sources_by_name.get(mask_name)
        mask = next(self.sources.read_pictures([source]), None) if source else None
        if source is None or mask is None:
            raise InputError(
                f"{self.label}: {mask_name}, the mask of {picture_name}, cannot be read"
            )
        levels = reduce(np.maximum, np.moveaxis(mask.pixels, 2, 0))  # far faster than max(axis=2)
        hidden: Mask = levels > (0 if levels.max() == 1 else MASK_THRESHOLD)
        if hidden.shape != expected_shape:
            mask_size, picture_size = (
                f"{shape[1]}×{shape[0]}" for shape in (hidden.shape, expected_shape)
            )
            raise InputError(
                f"{source.path}: the mask is {mask_size}, but {picture_name} is {picture_size}"
            )
        if hidden.all() or not hidden.any():
            cause = "hides everything" if hidden.any() else "is empty"
            raise InputError(f"{source.path}: the mask {cause}; white marks the hidden pixels")
        return hidden

    def _match_by_page(self, picture_name: str) -> str:
        """Return the name of the only mask, or of the one with the picture's page number."""
        mask_names = self.sources.names
        if len(mask_names) > 1:
            page_number = _parse_page_number(picture_name)
            mask_names = [name for name in mask_names if _parse_page_number(name) == page_number]
        if not mask_names:
            raise InputError(f"{self.label}: has several pages, but none for {picture_name}")
        return mask_names[0]

    def _match_by_name(self, picture_name: str) -> str:
        """Return the name of the mask that matches `picture_name` best, if that is unambiguous."""
        costs = {
            mask_name: _compute_match_cost(mask_name, picture_name)
            for stem in _list_matching_stems(picture_name)
            for mask_name in self._mask_names_by_stem[stem]
        }
        best_names = [name for name, cost in costs.items() if cost == min(costs.values())]
        if not best_names:
            raise InputError(f"{self.label}: has no mask named like {picture_name}")
        if len(best_names) > 1:
            raise InputError(
                f"{self.label}: both {best_names[0]} and {best_names[1]} are named like "
                f"{picture_name}"
            )
        mask_name = best_names[0]
        for other_name in self._picture_names_by_stem[_get_stem(mask_name)]:
            if other_name != picture_name and not _is_better_match(
                mask_name, picture_name, other_name
            ):
                raise InputError(
                    f"{self.label}: has no mask for {picture_name}, since {mask_name} may be that "
                    f"of {other_name}; name it {picture_name}.png"
                )
        return mask_name

    @cached_property
    def _sources_by_name(self) -> dict[str, PictureSource]:
        return {source.name: source for source in self.sources.items}

    @cached_property
    def _mask_names_by_stem(self) -> dict[str, list[str]]:
        """The masks with each stem. Bad files are included, so that no other mask replaces them."""
        names_by_stem = defaultdict(list)
        for name in dict.fromkeys([*self.sources.names, *self.sources.skipped_paths]):
            names_by_stem[_get_stem(name)].append(name)
        return names_by_stem

    @cached_property
    def _picture_names_by_stem(self) -> dict[str, list[str]]:
        """The pictures that a mask with each stem would match."""
        names_by_stem = defaultdict(list)
        for name in self._target.input_names:
            for stem in _list_matching_stems(name):
                names_by_stem[stem].append(name)
        return names_by_stem


def _normalise_unicode(name: str) -> str:
    """Return `name` in composed form (NFC), since macOS may store accents decomposed."""
    return unicodedata.normalize("NFC", name)


def _get_stem(name: str) -> str:
    """Return `name` in NFC, with its directories but without its suffix."""
    return _normalise_unicode(name.removesuffix(PurePosixPath(name).suffix))


def _list_matching_stems(picture_name: str) -> list[str]:
    """Return the mask stems that match: `a/b.jpg` gives `a/b.jpg`, `a/b`, `b.jpg` and `b`."""
    parts = picture_name.split("/")
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    stems = (stem for tail in tails for stem in (_normalise_unicode(tail), _get_stem(tail)))
    return list(dict.fromkeys(stems))


def _compute_match_cost(mask_name: str, picture_name: str) -> tuple[int, int]:
    """Return how many directories `mask_name` omits, and the rank of its basename; lower is better.

    For the picture `b.jpg`, the ranks are 0 for `b.jpg.png`, 1 for `b.jpg` and 2 for `b.png`.
    """
    mask_basename, picture_basename = (
        _normalise_unicode(PurePosixPath(name).name) for name in (mask_name, picture_name)
    )
    if _get_stem(mask_basename) == picture_basename:
        basename_rank = 0
    else:
        basename_rank = 1 if mask_basename == picture_basename else 2
    return picture_name.count("/") - mask_name.count("/"), basename_rank


def _is_better_match(mask_name: str, picture_name: str, other_name: str) -> bool:
    """Return whether `mask_name` belongs to `picture_name` rather than to `other_name`.

    Besides a lower cost, this requires `other_name` to lie in or below the directory of
    `picture_name` that `mask_name` omits.
    """
    cost = _compute_match_cost(mask_name, picture_name)
    omitted_directories = picture_name.split("/")[: cost[0]]
    is_in_same_tree = other_name.split("/")[: len(omitted_directories)] == omitted_directories
    return is_in_same_tree and cost < _compute_match_cost(mask_name, other_name)


def _parse_page_number(name: str) -> str | None:
    """Return the digits of the page number in a `name` such as `scan#2.tif`, or None."""
    match = re.search(r"#(\d+)$", _get_stem(name))
    return match[1] if match else None
