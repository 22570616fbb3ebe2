"""Uses of the development split: training curves, previews, and model selection."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cliste_cli.codec.network import Codec
from cliste_cli.continual.gates import compute_optional_mean
from cliste_cli.continual.measurement import MemorySplit, PictureSplit, reconstruct_pictures
from cliste_cli.continual.report import DevelopmentMetrics
from cliste_cli.picture import Pixels

MAX_PILOT_STEP_COUNT = 500
PILOT_WEIGHT_FACTORS = (1, 4, 16)  # multiply the method's replay weight
MEASUREMENT_COUNT = 6  # per run, in addition to the measurement at step 0
MAX_SMALL_DATASET_SIZE = 20  # new pictures; up to this count, too few are held out for a verdict
MIN_GAIN_PERCENT = 5.0  # a smaller gain on one or two pictures does not generalise
PREVIEW_COUNT = 6  # of each kind of preview
PREVIEW_SIZE = 128  # pixels


def list_measurement_steps(step_count: int) -> list[int]:
    """Return the evenly spaced steps, from 0 to `step_count`, at which a run is measured."""
    return sorted(
        {step_count * index // MEASUREMENT_COUNT for index in range(MEASUREMENT_COUNT + 1)}
    )


@dataclass(frozen=True)
class DevelopmentSet:
    """The development split of the new pictures and of the memory."""

    pictures: PictureSplit
    memories: MemorySplit

    @property
    def preview_picture_count(self) -> int:
        """Return how many of the crops from `render_previews` are of new pictures."""
        return min(PREVIEW_COUNT, len(self.pictures.sources))

    def measure(self, codec: Codec) -> DevelopmentMetrics:
        """Return the metrics of `codec` on this split."""
        readback_errors, drift = self.memories.compare(codec)
        return DevelopmentMetrics(
            compute_optional_mean(self.pictures.compare(codec).after),
            readback_errors.percent_change,
            compute_optional_mean(drift),
        )

    def has_min_gain(self, codec: Codec) -> bool:
        """Return whether there are new pictures, and `codec` gains `MIN_GAIN_PERCENT` on each."""
        errors = self.pictures.compare(codec)
        is_improved = errors.after <= errors.before * (1 - MIN_GAIN_PERCENT / 100)
        return bool(len(is_improved) and is_improved.all())

    def render_previews(self, codec: Codec | None) -> Pixels:
        """Return central crops (n, 128, 128, 3) of the first new, then the first stored, pictures.

        They are reconstructions by `codec`, or the reference pixels if `codec` is None.
        """
        lineage = self.pictures.lineage
        sources = self.pictures.sources[:PREVIEW_COUNT]
        if codec is None:
            return crop_centres([*sources, *self.memories.references[:PREVIEW_COUNT]])
        readbacks = lineage.decode_windows(self.memories.memory_windows[:PREVIEW_COUNT], codec)
        return crop_centres(
            [*reconstruct_pictures(codec, sources, lineage.percept_format), *readbacks]
        )


def crop_centres(pictures: list[Pixels]) -> Pixels:
    """Return the centres (n, 128, 128, 3) of `pictures`, padding small ones with black."""
    crops = np.zeros((len(pictures), PREVIEW_SIZE, PREVIEW_SIZE, 3), np.uint8)
    for crop, pixels in zip(crops, pictures, strict=True):
        top, left = (max(0, side - PREVIEW_SIZE) // 2 for side in pixels.shape[:2])
        centre = pixels[top : top + PREVIEW_SIZE, left : left + PREVIEW_SIZE]
        crop[: len(centre), : centre.shape[1]] = centre
    return crops


def choose_replay_weight(pilots: Mapping[float, DevelopmentMetrics], tolerance: float) -> float:
    """Return the replay weight, a key of `pilots`, that gives the lowest MSE on new pictures.

    Only pilots whose readback error rises by at most `tolerance` percent are eligible. If none
    is, the highest weight is returned.
    """
    mse_by_weight = {
        weight: metrics.fresh_mse or 0.0
        for weight, metrics in pilots.items()
        if metrics.memory_change is not None and metrics.memory_change <= tolerance
    }
    return min(mse_by_weight, key=mse_by_weight.__getitem__, default=max(pilots))
