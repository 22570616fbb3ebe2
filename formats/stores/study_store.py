"""The study store: the report of a `continue` run, with example crops and picture names.

The run's codec store omits the crops and names, except in format version 1, where it holds them
itself and is read in the same way. See man/stores/study.txt for the format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cliste_cli.continual.report import ContinualReport, CueOutcome, CuePreview
from cliste_cli.formats.storage.arrays import to_string_array, write_array
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.stores.codec_store import CodecHeader
from cliste_cli.picture import Pixels


@dataclass(frozen=True, kw_only=True)
class ContinuedCodecHeader(CodecHeader, ContinualReport):
    """The root attributes of a codec store that `continue` wrote."""


@dataclass(frozen=True, kw_only=True)
class ExampleCropLayout:
    """Describes the arrays `progress` and `cue_panels`. Field names are part of the format."""

    # The number of leading rows of `progress` that show new pictures; the rest show stored ones.
    progress_pictures: int
    cues: list[CueOutcome]  # one for each row of `cue_panels`
    first_cues: int  # leading rows of `cue_panels` that are the first cues; the rest are failures


@dataclass(frozen=True, kw_only=True)
class StudyHeader(Header, ContinualReport, ExampleCropLayout):
    """The root attributes of a study store. Field names are part of the file format."""

    kind = "study"
    codec: str  # name of the codec that was evaluated


def write_example_crops(
    directory: Path,
    progress_crops: Pixels,
    new_picture_crop_count: int,
    first_cues: Sequence[CuePreview],
    failed_cues: Sequence[CuePreview],
) -> ExampleCropLayout:
    """Write the arrays `progress` and `cue_panels` into `directory` and return their layout.

    Args:
        progress_crops: (stages, crops, height, width, 3). Stage 0 is the reference, and the others
            are its reconstructions during training.
        new_picture_crop_count: The number of leading crops that show new pictures, not stored ones.
        first_cues: The first cues that were evaluated.
        failed_cues: The first cues whose true location was not the best hit.
    """
    dimensions = ("crop", "stage", "y", "x", "rgb")
    write_array(directory / "progress", progress_crops.swapaxes(0, 1), dimensions, compress=True)
    previews = [*first_cues, *failed_cues]
    panels = np.array([cue.panels for cue in previews] or np.empty((0, 3, 1, 1, 3)), np.uint8)
    write_array(directory / "cue_panels", panels, ("cue", "panel", "y", "x", "rgb"), compress=True)
    outcomes = [cue.outcome for cue in previews]
    return ExampleCropLayout(
        progress_pictures=new_picture_crop_count, cues=outcomes, first_cues=len(first_cues)
    )


def write_splits(directory: Path, splits: Mapping[str, Sequence[str]]) -> None:
    """Write the picture names of all `splits`, concatenated, into `directory`.

    The header's `cohorts` must give each split's name and size, in the same order.
    """
    names = [name for split_names in splits.values() for name in split_names]
    write_array(directory / "cohort_names", to_string_array(names), ("source",), compress=True)


def read_splits(store: Group) -> dict[str, list[str]]:
    """Return the picture names in each dataset split of `store`, by split name."""
    names = iter(store.read_array("cohort_names").tolist())
    return {
        split_name: [next(names) for _ in range(picture_count)]
        for split_name, picture_count in store.parse_attributes(ContinualReport).cohorts
    }
