"""Candidate predictions of the next frame, and their per-pixel mixture.

    prediction = warped + Σ weight · (candidate − warped)

`warped` is the belief warped by the corrected flow. Fine candidates have the frame's resolution.
Coarse candidates matter only where the motion, and therefore the detail, is uncertain, so they are
computed and mixed on the flow grid. Forecast stores record the candidates' names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cliste_cli.video.features import PredictorFeatures
from cliste_cli.video.flow import warp_by_flow
from cliste_cli.video.mixing import accumulate_mixture
from cliste_cli.video.planes import Plane, blur_plane, resize_plane
from cliste_cli.video.regression import PixelSample

FINE_CANDIDATES = (
    "reduced",  # `warped`, downsampled to the grid and upsampled again
    "frame",  # the last frame, not denoised
    "still",  # the last belief
    "previous",  # the belief before it
    "background",
)
COARSE_CANDIDATES = (
    "other way",  # the belief, warped by an alternative flow
    "layered",  # only the foreground is warped
    "median",  # of `warped`, the belief and the background
    "fading on",  # `warped` plus the last motion-compensated change
    "light",  # `warped` plus the low frequencies of that change
    "blurred",
    "very blurred",
)
# The candidates whose weights the network outputs.
NETWORK_CANDIDATES = *FINE_CANDIDATES[1:], *COARSE_CANDIDATES
# Coarse candidates that do not depend on the network. Their weights are fixed, because real motion
# is less regular than the synthetic motion on which the network was trained.
FIXED_CANDIDATE_WEIGHTS = {
    "unsteered": 0.15,  # the belief, warped by the uncorrected flow
    "half speed": 0.05,
    "accelerating": 0.1,
    "soft": 0.0,  # "unsteered", blurred
}
CANDIDATE_NAMES = *FINE_CANDIDATES, *COARSE_CANDIDATES, *FIXED_CANDIDATE_WEIGHTS
FLOW_COUNT = 3  # corrected flows: for `warped`, "other way" and "layered"


def compute_mixture_weights(network_weights: Plane) -> Plane:
    """Return a weight map for each of CANDIDATE_NAMES, of shape (candidate, height, width).

    `network_weights` has a map for each of NETWORK_CANDIDATES, and is scaled by 1 − the sum of the
    fixed weights. The network sees only the grid, so "reduced" gets the summed weight of the two
    blurred candidates, which removes the finer detail there too.
    """
    network_weights = network_weights * (1 - sum(FIXED_CANDIDATE_WEIGHTS.values()))
    reduced_weight = sum(
        network_weights[NETWORK_CANDIDATES.index(name)] for name in ("blurred", "very blurred")
    )
    fixed_weights = (
        np.full_like(reduced_weight, weight) for weight in FIXED_CANDIDATE_WEIGHTS.values()
    )
    return np.stack([reduced_weight, *network_weights, *fixed_weights])


@dataclass(frozen=True)
class CandidateFrames:
    """The candidate predictions of one frame, in the order of CANDIDATE_NAMES."""

    warped: Plane  # at the frame's resolution
    fine: list[Plane]
    warped_on_grid: Plane
    coarse: list[Plane]  # on the grid

    @classmethod
    def from_flows(
        cls, pictures: Sequence[Plane], features: PredictorFeatures, flows: Sequence[Plane]
    ) -> Self:
        """Return the candidates for `features` and the FLOW_COUNT corrected `flows`.

        `pictures` are the last frame, the last belief, the belief before it and the background, all
        at the frame's resolution.
        """
        main_flow, alternative_flow, foreground_flow = flows
        present, background = features.present, features.background
        warped = warp_by_flow(pictures[1], main_flow, bicubic=True)
        warped_on_grid = resize_plane(warped, main_flow.shape)
        residual = warp_by_flow(present - features.aligned_previous, main_flow)
        uncorrected = warp_by_flow(present, features.next_flow, bicubic=True)
        coarse = [
            warp_by_flow(present, alternative_flow),
            background + warp_by_flow(present - background, foreground_flow),
            _compute_median(warped_on_grid, present, background),
            warped_on_grid + residual,
            warped_on_grid + blur_plane(residual, 4),
            blur_plane(warped_on_grid, 1.2),
            blur_plane(warped_on_grid, 4),
            uncorrected,
            warp_by_flow(present, features.next_flow / 2),
            warp_by_flow(present, features.compute_accelerated_flow()),
            blur_plane(uncorrected, 1),
        ]
        fine = [resize_plane(warped_on_grid, warped.shape), *pictures]
        return cls(warped, fine, warped_on_grid, coarse)

    def mix(self, mixture_weights: Plane) -> Plane:
        """Return the mixture for `mixture_weights` (candidate, height, width) of any resolution."""
        fine_weights, coarse_weights = np.split(mixture_weights, [len(FINE_CANDIDATES)])
        coarse_change = accumulate_mixture(
            np.zeros_like(self.warped_on_grid), self.warped_on_grid, self.coarse, coarse_weights
        )
        picture = resize_plane(coarse_change, self.warped.shape)
        picture += self.warped
        return accumulate_mixture(picture, self.warped, self.fine, fine_weights)

    def gather_differences(self, sample: PixelSample) -> Plane:
        """Return candidate − warped at each point of `sample`, of shape (candidate, sample)."""
        grid_sample = sample.rescale(self.warped.shape, self.warped_on_grid.shape)
        fine = np.stack([*map(sample.gather, self.fine)])
        coarse = np.stack([*map(grid_sample.gather, self.coarse)])
        return np.vstack(
            [fine - sample.gather(self.warped), coarse - grid_sample.gather(self.warped_on_grid)]
        )


def _compute_median(first: Plane, second: Plane, third: Plane) -> Plane:
    median: Plane = np.maximum(
        np.minimum(first, second), np.minimum(np.maximum(first, second), third)
    )
    return median
