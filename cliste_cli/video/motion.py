"""The motion model: a per-pixel mixture of motion-compensated candidate predictions.

    flow       = projected flow + Σ coefficient · flow basis
    weight     = initial weight + Σ learned weight[candidate, condition] · condition
    prediction = warped + Σ weight · (candidate − warped)

`warped` is the belief warped by that flow. A pretrained network computes the coefficients and the
initial weights for each cell (see `features`). The learned weights adapt the mixture to the video
by online regression. Their conditions are the constant 1, the local indicator maps, and the
candidate's initial weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar, Self

import cv2
import numpy as np

from cliste_cli.video.candidates import (
    CANDIDATE_NAMES,
    FLOW_COUNT,
    CandidateFrames,
    compute_mixture_weights,
)
from cliste_cli.video.controls import Controls
from cliste_cli.video.features import (
    INDICATOR_NAMES,
    PredictorFeatures,
    compare_errors,
    compute_local_error,
    init_statistics,
)
from cliste_cli.video.flow import compute_grid_shape, estimate_flow, warp_by_flow
from cliste_cli.video.fusion import INITIAL_UNCERTAINTY, MIN_DENOISE_VARIANCE, fuse_with_prior
from cliste_cli.video.mixing import accumulate_mixture
from cliste_cli.video.model import Belief, RegressionConfig, Surprise
from cliste_cli.video.network import run_forecaster
from cliste_cli.video.planes import Plane, blur_plane, resize_plane
from cliste_cli.video.regression import Forecast, PixelSample

# Forecast stores record these names. "advised" is the candidate's initial weight.
CONDITIONS = "always", *INDICATOR_NAMES, "advised"
NOISE_CHECK_INTERVAL = 5  # frames between noise estimates, while the video is noise-free


@dataclass(frozen=True)
class _InitialMixture:
    """The mixture that the network's output defines, before the learned weights adjust it."""

    flow: Plane  # the corrected flow
    candidates: CandidateFrames
    weights: Plane  # (candidate, height, width), per cell


@dataclass(frozen=True)
class MotionState:
    """The motion model's `PredictorState`."""

    REGRESSION_CONFIG: ClassVar[RegressionConfig] = RegressionConfig(
        CANDIDATE_NAMES,
        CONDITIONS,
        sample_count=5000,
        ridge=1e-9,
        relative_ridge=0.005,
        error_exponent=0.75,
        shrinkage_factor=0.7,
    )

    # Pictures at the frame's resolution.
    frame: Plane  # the last frame
    present: Plane  # the latest belief
    previous: Plane  # the belief before it
    slow: Plane  # the background: a running average, weighted by 1 / the local change
    # On the flow grid.
    aligned: Plane  # `previous`, warped by `flow`
    flow: Plane  # from `present` to `previous`
    stillness: Plane  # the sum of the weights in the background's average
    uncertainty: Plane  # the belief's variance divided by the noise's
    # Per cell: `trends` and `baseline_errors` of `PredictorFeatures`.
    trends: Plane
    errors: Plane
    # Scalars, of shape (1,).
    noise: Plane  # the last estimate of the noise variance
    age: Plane  # frames since the scene began

    @classmethod
    def from_first_frame(cls, frame: Plane, controls: Controls) -> tuple[Self, Belief]:
        """Return the state and the belief for a scene that starts with `frame`."""
        zeros = np.zeros(compute_grid_shape(frame.shape), np.float32)
        belief, uncertainty = _compute_belief(frame, None, zeros + INITIAL_UNCERTAINTY, 0, controls)
        trends, errors = init_statistics(zeros.shape)
        state = cls(
            frame=frame,
            present=belief.picture,
            previous=belief.picture,
            slow=belief.picture,
            aligned=resize_plane(belief.picture, zeros.shape),
            flow=np.dstack([zeros] * 2),
            stillness=zeros,
            uncertainty=uncertainty,
            trends=trends,
            errors=errors,
            noise=np.array([belief.noise_variance]),
            age=np.zeros(1, np.int64),
        )
        return state, belief

    @cached_property
    def features(self) -> PredictorFeatures:
        """This state at the resolution of the flow grid."""
        pictures = map(self._to_grid, (self.frame, self.present, self.previous, self.slow))
        frame, present, previous, background = pictures
        maps = self.aligned, self.flow, self.stillness, self.trends, self.errors
        return PredictorFeatures(frame, present, previous, background, *maps, int(self.age[0]))

    def update(
        self, frame: Plane, wait_for_surprise: Callable[[], Surprise], controls: Controls
    ) -> tuple[Self, Belief]:
        """Return the state and the belief after `frame`, without calling `wait_for_surprise`."""
        frame_on_grid, age = self._to_grid(frame), int(self.age[0]) + 1
        belief_on_grid, noise_variance = self.features.present, float(self.noise[0])
        # The noise estimate from a scene's first frame alone may be texture.
        flow = estimate_flow(frame_on_grid, belief_on_grid, noise_variance if age > 1 else 0)
        aligned = warp_by_flow(belief_on_grid, flow, bicubic=True)
        if noise_variance < MIN_DENOISE_VARIANCE and age % NOISE_CHECK_INTERVAL:
            belief, uncertainty = Belief(frame, 1.0, noise_variance), self.uncertainty
        else:
            prior = self._compute_prior(frame_on_grid, aligned, flow)
            uncertainty = warp_by_flow(self.uncertainty, flow)
            belief, uncertainty = _compute_belief(frame, prior, uncertainty, age, controls)
        next_state = self._build_next_state(frame, belief, aligned, flow, uncertainty, controls)
        if belief.noise_variance < MIN_DENOISE_VARIANCE:
            # Without denoising this thread finishes first, so it precomputes the network input.
            _ = next_state.features.network_input
        return next_state, belief

    def clamp_prediction(self, prediction: Plane) -> Plane:
        """Return `prediction` clamped to the range of `warped`, its blur and the background.

        Under feedback the flow always fits. The model sharpens where the flow fits, so without this
        limit it would produce stripes.
        """
        warped = self._initial_mixture.candidates.warped
        limits = warped, blur_plane(warped, 1), self.slow
        return cv2.min(cv2.max(prediction, reduce(cv2.min, limits)), reduce(cv2.max, limits))

    def advance_to(self, picture: Plane, controls: Controls) -> Self:
        """Return the next state, with the prediction `picture` as its belief."""
        flow, aligned = self._initial_mixture.flow, self._initial_mixture.candidates.warped_on_grid
        belief = Belief(picture, 0.0, float(self.noise[0]))
        uncertainty = warp_by_flow(self.uncertainty, flow)
        return self._build_next_state(picture, belief, aligned, flow, uncertainty, controls)

    def predict_frame(self, weights: Plane) -> Forecast:
        """Return the forecast for the learned `weights` (candidate, condition)."""
        candidates = self._initial_mixture.candidates
        initial_weights = self._initial_mixture.weights
        conditions = np.vstack([np.ones_like(initial_weights[:1]), self.features.indicators])
        mixture_weights = (1 + weights[:, -1, None, None]) * initial_weights
        mixture_weights += np.tensordot(weights[:, :-1], conditions, 1)

        def compute_features(sample: PixelSample) -> Plane:
            cells = sample.rescale(self.present.shape, initial_weights.shape[1:])
            sampled_conditions, sampled_weights = (
                maps[:, cells.rows, cells.columns] for maps in (conditions, initial_weights)
            )
            differences = candidates.gather_differences(sample)[:, None]
            products = np.hstack(
                [differences * sampled_conditions, differences * sampled_weights[:, None]]
            )
            return products.reshape(weights.size, -1)

        return Forecast(candidates.mix(mixture_weights), compute_features)

    @cached_property
    def _initial_mixture(self) -> _InitialMixture:
        features = self.features
        coefficients, network_weights = np.split(
            run_forecaster(features.network_input), [FLOW_COUNT * len(features.flow_basis)]
        )
        flows = [*map(features.compute_corrected_flow, np.split(coefficients, FLOW_COUNT))]
        pictures = self.frame, self.present, self.previous, self.slow
        return _InitialMixture(
            flows[0],
            CandidateFrames.from_flows(pictures, features, flows),
            compute_mixture_weights(network_weights),
        )

    def _compute_prior(self, frame_on_grid: Plane, aligned: Plane, flow: Plane) -> Plane:
        """Return a blend of the belief and its warp by `flow`, favouring the one nearer the frame.

        `aligned` is that warp on the grid. In a static scene, noise gives a spurious flow, and
        repeated warping would erase detail.
        """
        improvement = compare_errors(
            compute_local_error(frame_on_grid, self.features.present, 3),
            compute_local_error(frame_on_grid, aligned, 3),
        )
        warped = warp_by_flow(self.present, flow, bicubic=True)
        warped_weight = np.clip(0.4 + 10 * improvement, 0, 1)
        return accumulate_mixture(self.present.copy(), self.present, [warped], [warped_weight])

    def _build_next_state(
        self,
        frame: Plane,
        belief: Belief,
        aligned: Plane,
        flow: Plane,
        uncertainty: Plane,
        controls: Controls,
    ) -> Self:
        belief_on_grid = self._to_grid(belief.picture)
        change = compute_local_error(belief_on_grid, self.features.present)
        background_weight = (1 - controls.memory) * self.stillness + 1 / change
        background = accumulate_mixture(
            self.slow.copy(), self.slow, [belief.picture], [1 / (change * background_weight)]
        )
        trends, errors = self.features.compute_next_statistics(belief_on_grid, flow)
        return type(self)(
            frame=frame,
            present=belief.picture,
            previous=self.present,
            slow=background,
            aligned=aligned,
            flow=flow,
            stillness=background_weight,
            uncertainty=uncertainty,
            trends=trends,
            errors=errors,
            noise=np.array([belief.noise_variance]),
            age=self.age + 1,
        )

    def _to_grid(self, picture: Plane) -> Plane:
        return resize_plane(picture, self.flow.shape)


def _compute_belief(
    frame: Plane, prior: Plane | None, uncertainty: Plane, age: int, controls: Controls
) -> tuple[Belief, Plane]:
    """Return the belief and its uncertainty. Without `controls.precision`, it is `frame`."""
    belief, uncertainty = fuse_with_prior(frame, prior, uncertainty, age)
    if controls.precision:
        return belief, uncertainty
    return Belief(frame, 1.0, belief.noise_variance), np.ones_like(uncertainty)
