"""Online ridge regression with exponential forgetting, and sampling of its training pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliste_cli.video.planes import Plane, Shape

type IndexArray = NDArray[np.intp]


@dataclass(frozen=True)
class PixelSample:
    """Sample points in an RGB picture. Each field has one element per point."""

    rows: IndexArray
    columns: IndexArray
    channels: IndexArray
    weights: Plane  # `weights` · the sampled values estimates the picture's mean

    def gather(self, picture: Plane) -> Plane:
        """Return the values of `picture` (height, width, 3) at the sample points."""
        indices: IndexArray = (self.rows * picture.shape[1] + self.columns) * 3 + self.channels
        return picture.take(indices)

    def rescale(self, source_shape: Shape, target_shape: Shape) -> PixelSample:
        """Return these points, in a picture of `source_shape`, mapped to one of `target_shape`."""
        rows = self.rows * target_shape[0] // source_shape[0]
        columns = self.columns * target_shape[1] // source_shape[1]
        return replace(self, rows=rows, columns=columns)


@dataclass(frozen=True)
class Forecast:
    """A predicted frame, which is the model's base prediction + learned weights · features."""

    picture: Plane  # not clipped to 0..1
    compute_features: Callable[[PixelSample], Plane]  # returns the shape (feature, sample)


def draw_importance_sample(importance: Plane, sample_count: int, seed: int) -> PixelSample:
    """Return `sample_count` points, drawn with a density that follows `importance` (height, width).

    The density is `importance` plus a tenth of its mean. The sampling is stratified, and `seed`
    determines it. If the RGB picture has at most `sample_count` values, all of them are returned.
    """
    height, width = importance.shape
    if 3 * importance.size <= sample_count:
        rows, columns, channels = np.indices((height, width, 3)).reshape(3, -1)
        return PixelSample(rows, columns, channels, np.full(len(rows), 1 / len(rows), np.float32))
    density = importance.ravel() + (0.1 * importance.mean() + 1e-12)
    cumulative = np.cumsum(density, dtype=np.float64)
    jitter = np.random.default_rng(seed).random(sample_count)
    positions = (np.arange(sample_count) + jitter) * (cumulative[-1] / sample_count)
    indices = np.searchsorted(cumulative[:-1], positions)
    weights = float(cumulative[-1]) / (sample_count * importance.size) / density[indices]
    return PixelSample(indices // width, indices % width, np.arange(sample_count) % 3, weights)


class OnlineRidgeRegression:
    """Minimises the exponential moving average of (target − weights · features)² + λ · |weights|².

    The normal equations are solved exactly at each update. λ is `ridge` plus `relative_ridge` times
    the features' mean square. The solution is multiplied by `shrinkage_factor`, because the errors
    within a frame are correlated, so that a fit to a few frames overfits.
    """

    def __init__(
        self, feature_count: int, ridge: float, relative_ridge: float, shrinkage_factor: float = 1
    ) -> None:
        self.ridge = ridge
        self.relative_ridge = relative_ridge
        self.shrinkage_factor = shrinkage_factor
        # The matrix E[features · featuresᵀ], with E[features · target] as one more column.
        self.moments: NDArray[Any] = np.zeros((feature_count, feature_count + 1))
        self.weights: Plane = np.zeros(feature_count, np.float32)

    def restore_state(
        self, moments: Plane, weights: Plane, source_indices: Sequence[int | None]
    ) -> None:
        """Copy the `moments` and `weights` of another regression, whose features may differ.

        `source_indices` gives each feature's index in that regression, or None if it is absent.
        """
        indices = [index for index, source in enumerate(source_indices) if source is not None]
        sources = [source for source in source_indices if source is not None]
        self.moments[np.ix_(indices, [*indices, -1])] = moments[np.ix_(sources, [*sources, -1])]
        self.weights[indices] = weights[sources]

    def update(
        self, features: Plane, targets: Plane, sample_weights: Plane, forgetting_rate: float
    ) -> None:
        """Add one batch to the moments with the weight `forgetting_rate`, and solve for `weights`.

        `features` has the shape (feature, sample); `targets` and `sample_weights` have (sample,).
        """
        rows = np.vstack([features, targets])
        rows *= np.sqrt(sample_weights)
        self.moments = (1 - forgetting_rate) * self.moments + forgetting_rate * (rows @ rows.T)[:-1]
        gram, cross_moments = self.moments[:, :-1], self.moments[:, -1]
        ridge = self.ridge + self.relative_ridge * gram.diagonal().mean()
        solution = np.linalg.solve(gram + ridge * np.eye(len(gram)), cross_moments)
        self.weights = np.asarray(self.shrinkage_factor * solution, np.float32)
