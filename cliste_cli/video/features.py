"""The forecaster network's input features, computed from the motion model's state.

Several baselines, which are cheap predictions of the luma, are computed at every frame and scored
at the next. Their error maps are warped with the flow, so they follow each object and record which
baseline predicts it best.

Baselines have the resolution of the flow grid. Statistics are kept per cell, which here is 2×2 grid
pixels. Every flow here, also one that is stored per cell, is in grid pixels per frame.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cliste_cli.video.flow import project_flow, warp_by_flow
from cliste_cli.video.planes import INTENSITY_STEP, Plane, Shape, blur_plane, resize_plane, to_luma

BASELINE_NAMES = (
    "warped",  # the belief, warped at constant velocity
    "still",  # the belief
    "slower",  # warped at 0.7 times that velocity
    "accelerating",  # with half the last acceleration added
    "steady",  # with the velocity halfway to its running mean
    "blurred",  # "warped", blurred
    "background",
    "warped with residual",  # plus a third of the last motion-compensated change
)
# A trend is a vector field that summarises the recent flows.
TREND_NAMES = "acceleration", "earlier acceleration", "mean flow"
# An indicator is a map that is positive where its condition holds. Forecast stores record these
# names, as conditions of the learned weights.
INDICATOR_NAMES = (
    "motion wins",  # "warped" has a lower mean error than "still"
    "flow fits",  # the same, for the latest error
    "changing",  # the latest error of "still" is large
    "foreground",  # "warped" differs from the background
    "fast",
)
RUNNING_MEAN_RATE = 0.2  # the latest frame's weight in the mean flow and the mean errors
MIN_ERROR = INTENSITY_STEP**2 / 2  # added to squared errors, so that their logarithms are finite
TYPICAL_ERROR = 0.02**2  # a squared error, for intensities in 0..1
MIN_SPEED = 0.02  # grid pixels per frame
TYPICAL_SPEED = 0.3  # grid pixels per frame


def _compute_cell_shape(grid_shape: Shape) -> tuple[int, int]:
    return grid_shape[0] // 2, grid_shape[1] // 2


def init_statistics(grid_shape: Shape) -> tuple[Plane, Plane]:
    """Return the `trends` and `baseline_errors` at the start of a scene, for `grid_shape`."""
    cell_shape = _compute_cell_shape(grid_shape)
    trends = np.zeros((len(TREND_NAMES), *cell_shape, 2), np.float32)
    return trends, np.full((2, len(BASELINE_NAMES), *cell_shape), MIN_ERROR, np.float32)


def compute_local_error(first: Plane, second: Plane, sigma: float = 1.5) -> Plane:
    """Return the luma of (`first` − `second`)², blurred over `sigma` pixels, + INTENSITY_STEP²."""
    return blur_plane(to_luma(np.square(first - second)), sigma) + INTENSITY_STEP**2


def compare_errors(first_error: Plane, second_error: Plane | np.float32) -> Plane:
    """Return (`first_error` − `second_error`) divided by their sum, which is in −1..1."""
    relative_difference: Plane = (first_error - second_error) / (first_error + second_error)
    return relative_difference


def _to_log_scale(value: Plane, typical_value: float) -> Plane:
    log_ratio: Plane = np.log(value / typical_value) / 3
    return log_ratio


def _compute_dot_products(first: Plane, second: Plane) -> Plane:
    """Return the per-cell dot products of vector fields (field, 2, height, width)."""
    products: Plane = (first * second).sum(1)
    return products


def _compute_weighted_mean(vectors: Plane, errors: Plane, sigma: float) -> Plane:
    """Return the local mean of `vectors` over `sigma` cells, weighted by √`errors`."""
    weight = cv2.merge([np.sqrt(errors)] * 2)
    mean: Plane = blur_plane(vectors * weight, sigma) / blur_plane(weight, sigma)
    return mean


def _warp_cell_maps(maps: Plane | list[Plane], cell_flow: Plane) -> Plane:
    flow_in_cells = cell_flow / 2
    return np.stack([warp_by_flow(cell_map, flow_in_cells) for cell_map in maps])


@dataclass(frozen=True)
class PredictorFeatures:
    """The motion model's state at the resolution of the flow grid, and what is derived from it."""

    # Pictures on the grid.
    frame: Plane  # the last frame
    present: Plane  # the last belief
    previous: Plane  # the belief before it
    background: Plane
    aligned_previous: Plane  # `previous`, warped by `flow`
    # Maps on the grid.
    flow: Plane  # from `present` to `previous`
    background_weight: Plane  # the sum of the weights in the background's average
    # Maps per cell.
    trends: Plane  # (trend, height, width, 2)
    baseline_errors: Plane  # (2, baseline, height, width): the latest error, and its running mean
    scene_age: int  # frames since the scene began

    @property
    def next_flow(self) -> Plane:
        """The next frame's flow, assuming constant velocity."""
        return self._projected_flow_and_coverage[0]

    def compute_next_statistics(self, present: Plane, flow: Plane) -> tuple[Plane, Plane]:
        """Return the next `trends` and `baseline_errors`.

        `present` is the next belief and `flow` its measured flow, both on the grid.
        """
        latest_errors = self._compute_cell_errors(self._baselines, to_luma(present))
        flow = self._to_cells(flow)
        previous_flow, previous_acceleration, mean_flow = _warp_cell_maps(
            [self._to_cells(self.flow), self.trends[0], self.trends[2]], flow
        )
        rate = max(RUNNING_MEAN_RATE, 1 / (self.scene_age + 1))
        trends = [
            (flow - previous_flow) * (self.scene_age > 0),
            previous_acceleration,
            mean_flow + rate * (flow - mean_flow),
        ]
        mean_errors = _warp_cell_maps(self.baseline_errors[1], flow)
        errors = [latest_errors, mean_errors + rate * (latest_errors - mean_errors)]
        return np.stack(trends), np.stack(errors)

    @cached_property
    def flow_basis(self) -> Plane:
        """The vector fields (basis, 2, height, width) per cell, which flow corrections combine.

        These are the next flow, four other estimates minus that flow, and three accelerations.
        """
        flow = self._next_cell_flow
        acceleration, earlier_acceleration, mean_flow = self._next_trends
        # The flow is most reliable where the picture changes.
        change = self._next_errors[0, BASELINE_NAMES.index("still")]
        foreground = self._baseline_differences[BASELINE_NAMES.index("background") - 1]
        other_flows = (
            self._to_cells(self.flow),
            _compute_weighted_mean(flow, change, 1.5),
            _compute_weighted_mean(flow, foreground, 3),
            mean_flow,
        )
        accelerations = (
            _compute_weighted_mean(acceleration, change, 1),
            _compute_weighted_mean(acceleration, change, 6),
            earlier_acceleration,
        )
        fields = [flow, *(other_flow - flow for other_flow in other_flows), *accelerations]
        return np.array([*map(cv2.split, fields)])

    def compute_accelerated_flow(self) -> Plane:
        """Return the next frame's flow, assuming constant acceleration."""
        return self.next_flow + resize_plane(blur_plane(self._next_trends[0], 1), self.flow.shape)

    def compute_corrected_flow(self, coefficients: Plane) -> Plane:
        """Return next_flow + Σ `coefficients` · flow_basis, with one coefficient map per field."""
        correction = [
            np.einsum("kyx,kyx->yx", coefficients, self.flow_basis[:, axis]) for axis in (0, 1)
        ]
        return self.next_flow + resize_plane(cv2.merge(correction), self.flow.shape)

    @cached_property
    def network_input(self) -> Plane:
        """The features (feature, height, width) per cell, each within about ±2.

        They are made of errors, lengths and angles, so none depends on the picture's orientation.
        """
        errors, basis = self._next_errors, self.flow_basis
        global_errors = errors.mean((2, 3), keepdims=True)
        unwarped_errors = (
            self.baseline_errors[0, [0, 1, BASELINE_NAMES.index("background")]],
            self.baseline_errors[1, :2],
        )
        colour_errors = [
            self._to_cells(to_luma(np.square(self.present - picture)))[None] + MIN_ERROR
            for picture in (self.background, self.frame)
        ]
        squared_lengths = _compute_dot_products(basis, basis) + MIN_SPEED**2
        lengths = np.sqrt(squared_lengths)
        coverage = self._to_cells(self._projected_flow_and_coverage[1])
        feature_groups = [
            _to_log_scale(errors[:, 0], TYPICAL_ERROR),
            *(2 * compare_errors(maps[:1], maps[1:]) for maps in (*errors, *global_errors)),
            *(
                _to_log_scale(maps, TYPICAL_ERROR)
                for maps in (self._baseline_differences, *unwarped_errors, *colour_errors)
            ),
            _to_log_scale(self._to_cells(self.background_weight)[None] + 1, 10 / TYPICAL_ERROR),
            _to_log_scale(squared_lengths, TYPICAL_SPEED**2),
            # Cosines: of each field with the next flow, and among the accelerations.
            _compute_dot_products(basis[1:], basis[0]) / (lengths[1:] * lengths[0]),
            _compute_dot_products(basis[-2:], basis[-3]) / (lengths[-2:] * lengths[-3]),
            2 * np.minimum(coverage[None], 2) - 2,
            np.full((1, 1, 1), 2 / (1 + min(self.scene_age, 1 / RUNNING_MEAN_RATE)), np.float32),
        ]
        cell_shape = errors.shape[2:]
        return np.concatenate(
            [np.broadcast_to(group, (len(group), *cell_shape)) for group in feature_groups]
        )

    @property
    def indicators(self) -> Plane:
        """The maps (indicator, height, width) of INDICATOR_NAMES per cell, each within ±⅓."""
        (latest_errors, mean_errors), speed = self._next_errors, np.hypot(*self.flow_basis[0])
        foreground = self._baseline_differences[BASELINE_NAMES.index("background") - 1]
        comparisons = [
            compare_errors(blur_plane(mean_errors[1], 2), blur_plane(mean_errors[0], 2)),
            compare_errors(blur_plane(latest_errors[1], 1), blur_plane(latest_errors[0], 1)),
            compare_errors(self.baseline_errors[0, 1], np.float32(TYPICAL_ERROR)),
            compare_errors(foreground, np.float32(10 * TYPICAL_ERROR)),
            compare_errors(speed, np.float32(5 * TYPICAL_SPEED)),
        ]
        indicators: Plane = np.stack(comparisons) / 3
        return indicators

    @cached_property
    def _projected_flow_and_coverage(self) -> tuple[Plane, Plane]:
        """The result of `project_flow`.

        Pixels whose change the flow explains probably show a moving object, so they have priority.
        """
        change, residual = (
            compute_local_error(self.present, picture)
            for picture in (self.previous, self.aligned_previous)
        )
        return project_flow(self.flow, change / (residual + 10 * INTENSITY_STEP**2) + 0.01)

    @cached_property
    def _next_cell_flow(self) -> Plane:
        return self._to_cells(self.next_flow)

    @cached_property
    def _next_trends(self) -> Plane:
        return _warp_cell_maps(self.trends, self._next_cell_flow)

    @cached_property
    def _next_errors(self) -> Plane:
        return np.stack(
            [_warp_cell_maps(errors, self._next_cell_flow) for errors in self.baseline_errors]
        )

    @cached_property
    def _baselines(self) -> list[Plane]:
        """The predictions of the next luma, in the order of BASELINE_NAMES."""
        present, flow = to_luma(self.present), self.next_flow
        acceleration, _, mean_flow = self._next_trends
        flow_changes = blur_plane(acceleration, 1), mean_flow - self._next_cell_flow
        warped = warp_by_flow(present, flow)
        return [
            warped,
            present,
            warp_by_flow(present, 0.7 * flow),
            *(
                warp_by_flow(present, flow + resize_plane(flow_change / 2, flow.shape))
                for flow_change in flow_changes
            ),
            blur_plane(warped, 1),
            to_luma(self.background),
            warped + warp_by_flow(present - to_luma(self.aligned_previous), flow) / 3,
        ]

    @cached_property
    def _baseline_differences(self) -> Plane:
        """The squared difference of each later baseline from the first, per cell."""
        return self._compute_cell_errors(self._baselines[1:], self._baselines[0])

    def _to_cells(self, plane: Plane) -> Plane:
        return cv2.resize(plane, _compute_cell_shape(self.flow.shape)[::-1])

    def _compute_cell_errors(self, planes: list[Plane], reference: Plane) -> Plane:
        return np.stack(
            [self._to_cells(np.square(plane - reference)) + MIN_ERROR for plane in planes]
        )
