"""The linear model: one filter for all pixels and channels, and a Kalman gain for each pixel.

Its 20 weights are a 3×3 kernel on the belief, a 3×3 kernel on the belief's last change, a weight
on the background, and a bias.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, Self

import cv2
import numpy as np

from cliste_cli.video.controls import Controls
from cliste_cli.video.model import Belief, RegressionConfig, Surprise
from cliste_cli.video.planes import Plane, blend_planes
from cliste_cli.video.regression import Forecast, PixelSample

KERNEL_OFFSETS = list(product((-1, 0, 1), repeat=2))  # (y, x)
NOISE_PERCENTILE = 20  # of the running error, taken as the noise variance
MIN_GAIN = 0.05


def compute_belief(frame: Plane, surprise: Surprise, should_denoise: bool) -> Belief:
    """Return prediction + K · (`frame` − prediction), or `frame` unless `should_denoise`.

    K = 1 − noise variance / max(running error, local error), but at least MIN_GAIN. The prediction
    and the error maps are those of `surprise`.
    """
    running_error, local_error = surprise.running_error, surprise.local_error
    stride = 1 + max(local_error.shape) // 160
    noise_variance = float(np.percentile(running_error[::stride, ::stride], NOISE_PERCENTILE))
    if not should_denoise:
        return Belief(frame, 1.0, noise_variance)
    error = np.maximum(running_error, local_error) + 1e-12
    gain = np.clip(1 - noise_variance / error, MIN_GAIN, 1)
    picture = blend_planes(surprise.prediction, frame, gain)
    return Belief(picture, float(gain.mean()), noise_variance)


@dataclass(frozen=True)
class LinearState:
    """The linear model's `PredictorState`."""

    REGRESSION_CONFIG: ClassVar[RegressionConfig] = RegressionConfig(
        terms=(
            *(f"{name} {y:+d} {x:+d}" for name in ("present", "change") for y, x in KERNEL_OFFSETS),
            *("slow", "bias"),
        ),
        conditions=("always",),
        sample_count=3 * 64 * 64,
        ridge=1e-4,
        base_term="present +0 +0",
    )

    present: Plane  # the latest belief
    previous: Plane  # the belief before it
    slow: Plane  # the background

    @classmethod
    def from_first_frame(cls, frame: Plane, controls: Controls) -> tuple[Self, Belief]:
        """Return the state and the belief for a scene that starts with `frame`."""
        return cls(frame, frame, frame), Belief(frame, 1.0, 0.0)

    def predict_frame(self, weights: Plane) -> Forecast:
        """Return the forecast `present` + Σ weight · term, for `weights` of shape (20, 1)."""
        sources = self.present, self.present - self.previous
        background_weight, bias = weights[18:, 0].tolist()
        picture: Plane = cv2.addWeighted(self.present, 1, self.slow, background_weight, bias)
        for source, kernel in zip(sources, weights[:18].reshape(2, 3, 3), strict=True):
            picture += cv2.filter2D(source, -1, kernel, borderType=cv2.BORDER_REPLICATE)

        def compute_features(sample: PixelSample) -> Plane:
            height, width = self.present.shape[:2]
            row_offsets, column_offsets = np.array(KERNEL_OFFSETS).T[..., None]
            rows = np.clip(sample.rows + row_offsets, 0, height - 1)
            columns = np.clip(sample.columns + column_offsets, 0, width - 1)
            neighbours = PixelSample(rows, columns, sample.channels, sample.weights)
            ones = np.ones_like(sample.weights)
            return np.vstack([*map(neighbours.gather, sources), sample.gather(self.slow), ones])

        return Forecast(picture, compute_features)

    def update(
        self, frame: Plane, wait_for_surprise: Callable[[], Surprise], controls: Controls
    ) -> tuple[Self, Belief]:
        """Return the state and the belief after `frame`, with a gain from `wait_for_surprise()`."""
        belief = compute_belief(frame, wait_for_surprise(), controls.precision)
        return self.advance_to(belief.picture, controls), belief

    def clamp_prediction(self, prediction: Plane) -> Plane:
        """Return `prediction` unchanged."""
        return prediction

    def advance_to(self, picture: Plane, controls: Controls) -> Self:
        """Return the next state, with `picture` as its belief."""
        background = cv2.addWeighted(self.slow, 1 - controls.memory, picture, controls.memory, 0)
        return type(self)(picture, self.present, background)
