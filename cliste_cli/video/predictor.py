"""The per-frame loop of both models: predict, measure the error, learn, and update the belief."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.errors import InputError
from cliste_cli.metrics import compute_mse
from cliste_cli.parallel import limit_blas_threads, run_in_background
from cliste_cli.picture import Pixels
from cliste_cli.video import phase
from cliste_cli.video.controls import Controls, ModelName
from cliste_cli.video.linear import LinearState
from cliste_cli.video.model import Belief, PredictorState, Surprise
from cliste_cli.video.planes import (
    INTENSITY_STEP,
    Plane,
    blur_plane,
    compute_squared_error,
    resize_plane,
    to_pixels,
    to_plane,
)
from cliste_cli.video.regression import (
    Forecast,
    OnlineRidgeRegression,
    PixelSample,
    draw_importance_sample,
)
lazy from cliste_cli.video.motion import MotionState

type StateArrays = dict[str, NDArray[Any]]
type WeightTable = dict[str, dict[str, float]]  # by term, then by condition
RUNNING_ERROR_RATE = 0.12  # the latest error map's weight in the running error
GAZE_RATE = 0.35  # the fraction of its distance to the error's peak that the gaze moves per frame
MAX_SAMPLING_PIXELS = 80_000  # a larger frame is sampled from a subset of its rows
ATTENTION_SIGMA = 0.15  # of the Gaussian around the gaze, as a fraction of the frame's longer side
MAX_DUPLICATE_MSE_RATIO = 0.05  # of a duplicate's change to the smaller of the last two changes
# At a cut, the prediction's MSE exceeds all three of these limits.
MIN_CUT_MSE = 0.05**2
MIN_CUT_ERROR_RATIO = 3  # to the mean running error
MIN_CUT_VARIANCE_RATIO = 0.8  # to the mean variance of the frame and the prediction


@dataclass(frozen=True)
class Step:
    """The result for one frame. The errors and the noise floor are for intensities in 0..1.

    For the first frame, or the first of a new size, `prediction` is mid-grey and the two scalar
    errors are NaN. For such a frame and for a duplicate, `error` is 0.
    """

    prediction: Pixels  # of this frame, made `horizon` frames earlier
    belief: Pixels  # the denoised frame
    error: Plane  # (height, width): the squared error of the prediction made one frame earlier
    model_error: float  # the mean squared error of `prediction`
    copy_error: float  # the mean squared difference from the frame `horizon` frames earlier
    gain: float  # the frame's mean weight in `belief`
    noise_floor: float  # the noise's standard deviation
    gaze: tuple[float, float]  # x and y, in pixels
    duplicate: bool = False  # whether the frame repeats the one before, and was skipped
    cut: bool = False  # whether a scene change was detected at this frame

    @property
    def skill(self) -> float:
        """1 − `model_error` / `copy_error`."""
        return compute_skill(self.model_error, self.copy_error)

    def surprise(self, gain: float) -> Pixels:
        """Return `gain` · (√`error` − `noise_floor`) as an 8-bit map (height, width)."""
        return to_pixels((np.sqrt(self.error) - self.noise_floor) * gain)


def compute_skill(model_error: float, copy_error: float) -> float:
    """Return 1 − `model_error` / `copy_error`, or NaN unless `copy_error` is positive."""
    return 1 - model_error / copy_error if copy_error > 0 else math.nan


def _get_state_class(model_name: ModelName) -> type[PredictorState]:
    if model_name == "linear":
        return LinearState
    return MotionState


def _raise_malloc_thresholds() -> None:
    """Allocate and free a large block, so that glibc keeps freed planes in the process.

    glibc retains twice the largest block that has been freed, for blocks of up to 32 MB. Otherwise
    it returns each step's planes to the kernel, and the page faults on reallocation are slow.
    """
    np.empty(31 << 20, np.uint8)


def _get_field_arrays(model_state: Any) -> StateArrays:
    return {field.name: getattr(model_state, field.name) for field in fields(model_state)}


def _list_weight_names(table: WeightTable) -> list[tuple[str, str]]:
    """Return the term and condition of each weight, in the order of the regression's features."""
    return [(term, condition) for term in table for condition in table[term]]


class Predictor:
    """Predicts and denoises a video online. Call `step` with each frame, in order."""

    def __init__(self, controls: Controls) -> None:
        _raise_malloc_thresholds()
        self.controls, self.state_class = controls, _get_state_class(controls.model)
        config = self.state_class.REGRESSION_CONFIG
        self.weight_shape = len(config.terms), len(config.conditions)
        feature_count = math.prod(self.weight_shape) + len(phase.TERMS) * controls.phase
        self.learner = OnlineRidgeRegression(
            feature_count, config.ridge, config.relative_ridge, config.shrinkage_factor
        )
        self.model_state: PredictorState | None = None
        self.update_count = 0  # excludes first frames and duplicates; seeds the sampling
        self.running_error: Plane = np.zeros((0, 0), np.float32)  # empty at the start of a scene
        self.recent_copy_errors = np.zeros(2)  # of the last two frames, each against the one before
        self.gaze = np.full(2, 0.5)  # x and y, as fractions of the frame's size
        self.recent_frames: deque[Pixels] = deque(maxlen=controls.horizon)
        # The predictions of the next `horizon` frames.
        self.pending_predictions: deque[Pixels] = deque(maxlen=controls.horizon)
        self._forecast: Forecast | None = None  # of the next frame; computed on demand
        self._belief: Belief

    @property
    def next_prediction(self) -> Pixels:
        """The prediction `horizon` frames after the last frame. Requires a prior `step`."""
        self._ensure_forecast()
        return self.pending_predictions[-1]

    @property
    def background(self) -> Pixels:
        """The slow running average of the beliefs. Requires a prior `step`."""
        assert self.model_state is not None
        return to_pixels(self.model_state.slow)

    @limit_blas_threads
    def step(self, pixels: Pixels) -> Step:
        """Process the next frame, 8-bit RGB `pixels` (height, width, 3), and return its result.

        A change of size starts a new scene.
        """
        if pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"expected a non-empty frame of shape (height, width, 3), got {pixels.shape}"
            )
        zero_error = np.zeros(pixels.shape[:2], np.float32)
        if self.model_state is None or self.recent_frames[-1].shape != pixels.shape:
            self._start_scene(to_plane(pixels))
            self.recent_frames.extend([pixels] * self.controls.horizon)
            self._predict_to_horizon(should_queue_all=True)
            return self._build_step(np.full_like(pixels, 128), zero_error, math.nan, math.nan)
        change = compute_mse(self.recent_frames[-1], pixels)
        copy_error = (
            change if len(self.recent_frames) == 1 else compute_mse(self.recent_frames[0], pixels)
        )
        is_duplicate, is_cut, error = self._detect_duplicate(change), False, zero_error
        if is_duplicate:
            self._ensure_forecast()
        else:
            error, is_cut = self._update_state(self.model_state, to_plane(pixels))
            self.recent_frames.append(pixels)
            self.update_count += 1
            self._forecast = None
        prediction = self.pending_predictions[0]
        step = self._build_step(prediction, error, compute_mse(prediction, pixels), copy_error)
        return replace(step, duplicate=is_duplicate, cut=is_cut)

    def get_weight_table(self) -> WeightTable:
        """Return the learned weights, with 1 added to the model's base term if it has one."""
        config, values = self.state_class.REGRESSION_CONFIG, iter(self.learner.weights.tolist())
        table = {
            term: {name: next(values) + (term == config.base_term) for name in config.conditions}
            for term in config.terms
        }
        phase_weights = zip(phase.TERMS, values, strict=False)  # empty without `controls.phase`
        return table | {term: {"always": weight} for term, weight in phase_weights}

    def export_state(self) -> StateArrays:
        """Return the arrays from which `restore_state` resumes exactly. Requires a prior `step`."""
        self._ensure_forecast()
        return {
            **_get_field_arrays(self.model_state),
            "moments": self.learner.moments,
            "weights": self.learner.weights,
            "frames": np.array([self.update_count]),
            "running_error": self.running_error,
            "changes": self.recent_copy_errors,
            "gaze": self.gaze,
            "gain_and_noise": np.array([self._belief.gain, self._belief.noise_variance]),
            "seen": np.stack(self.recent_frames),
            "promised": np.stack(self.pending_predictions),
        }

    def restore_state(
        self, state: Mapping[str, NDArray[Any]], weights: WeightTable | None = None
    ) -> None:
        """Resume from the exported `state` of a predictor with the same model and any controls.

        `weights` is that predictor's weight table, whose names map its features to the current
        ones; by default they are assumed to be the same. A state that lacks some of the model's
        arrays is from an earlier version of the model, so its learned weights are discarded.
        """
        names = _list_weight_names(self.get_weight_table())
        stored_names = _list_weight_names(weights or self.get_weight_table())
        indices = [stored_names.index(name) if name in stored_names else None for name in names]
        initial_state, _ = self.state_class.from_first_frame(state["present"], self.controls)
        defaults = _get_field_arrays(initial_state)
        restored = {
            name: state[name]
            for name in defaults
            if name in state and state[name].shape == defaults[name].shape
        }
        self.model_state = self.state_class(**defaults | restored)
        if len(restored) == len(defaults):
            self.learner.restore_state(state["moments"], state["weights"], indices)
        self.update_count, self.running_error = int(state["frames"][0]), state["running_error"]
        self.recent_copy_errors, self.gaze = state["changes"], state["gaze"]
        self._belief = Belief(self.model_state.present, *state["gain_and_noise"].tolist())
        self.recent_frames.extend([state["seen"][-1]] * self.controls.horizon)
        self._predict_to_horizon(should_queue_all=True)
        if len(state["seen"]) == self.controls.horizon:
            self.recent_frames.extend(state["seen"])
            self.pending_predictions.extend(state["promised"])

    def _start_scene(self, frame: Plane) -> None:
        """Reset the model's state to `frame`, but keep the learned weights."""
        self.model_state, self._belief = self.state_class.from_first_frame(frame, self.controls)
        self.running_error = np.zeros((0, 0), np.float32)

    def _detect_duplicate(self, change: float) -> bool:
        """Record `change`, the MSE from the previous frame, and return whether to skip the frame.

        A duplicate is identical, or differs only by compression noise amid much larger changes.
        """
        max_relative_change = MAX_DUPLICATE_MSE_RATIO * self.recent_copy_errors.min()
        is_repeated = change <= min(max_relative_change, INTENSITY_STEP**2)
        self.recent_copy_errors = np.array([self.recent_copy_errors[1], change])
        return bool(is_repeated and self.controls.skip_duplicates and not self.controls.dream)

    def _is_cut(self, frame: Plane, prediction: Plane, error: Plane) -> bool:
        """Return whether `error` has jumped to about the level of an unrelated picture."""
        if not self.running_error.size:
            return False
        mean_error = float(error.mean())
        if mean_error < max(MIN_CUT_MSE, MIN_CUT_ERROR_RATIO * self.running_error.mean()):
            return False
        deviations = [cv2.meanStdDev(picture)[1] for picture in (frame, prediction)]
        return bool(mean_error > MIN_CUT_VARIANCE_RATIO * np.square(deviations).mean())

    def _update_state(self, state: PredictorState, frame: Plane) -> tuple[Plane, bool]:
        """Advance `state` by `frame`, and return the squared error map and whether it is a cut.

        The forecast depends only on `state`, so another thread computes and scores it while this
        one computes the belief.
        """
        controls = self.controls
        with run_in_background(partial(self._score_and_learn, state, frame)) as wait_for_score:
            if controls.dream:
                wait_for_score()
                feedback = self._prepare_feedback(state, self._ensure_forecast())
            if controls.dream == 1:
                next_state = state.advance_to(feedback, controls)
                belief = Belief(next_state.present, 0.0, self._belief.noise_variance)
            else:
                observed = frame + controls.dream * (feedback - frame) if controls.dream else frame
                next_state, belief = state.update(observed, lambda: wait_for_score()[0], controls)
            _, error, is_cut = wait_for_score()
        self.model_state, self._belief = next_state, belief
        if is_cut:
            self._start_scene(frame)
        return error, is_cut

    def _score_and_learn(self, state: PredictorState, frame: Plane) -> tuple[Surprise, Plane, bool]:
        """Compare `frame` with its forecast and, unless it is a cut, update the gaze and weights.

        Returns the surprise, the squared error map and whether the frame is a cut.
        """
        forecast = self._ensure_forecast()
        prediction = forecast.picture.clip(0, 1)
        error = compute_squared_error(frame, prediction)
        is_cut = self.controls.dream < 1 and self._is_cut(frame, prediction, error)
        local_error = cv2.blur(error, (3, 3))
        running_error = self.running_error if self.running_error.size else local_error
        self.running_error = cv2.addWeighted(
            running_error, 1 - RUNNING_ERROR_RATE, local_error, RUNNING_ERROR_RATE, 0
        )
        if not is_cut:
            self._update_gaze()
        if self.controls.should_learn and not is_cut:
            sample = self._draw_sample(frame, state, local_error)
            self._update_weights(frame, forecast, sample, float(local_error.mean()))
        return Surprise(prediction, local_error, self.running_error), error, is_cut

    def _update_gaze(self) -> None:
        """Move the gaze towards the peak of the blurred running error, or to the centre."""
        if self.controls.attention == "centre":
            self.gaze = np.full(2, 0.5)
            return
        stride = 1 + max(self.running_error.shape) // 100
        shape = tuple(max(1, side // stride) for side in self.running_error.shape)
        salience = blur_plane(
            resize_plane(self.running_error[: shape[0] * stride, : shape[1] * stride], shape), 2
        )
        if salience.any():
            peak = (np.array(cv2.minMaxLoc(salience)[3]) + 0.5) / shape[::-1]
            self.gaze = self.gaze + GAZE_RATE * (peak - self.gaze)

    def _draw_sample(self, frame: Plane, state: PredictorState, error: Plane) -> PixelSample:
        """Sample `frame`, mostly where there is `error` or change.

        A large frame is sampled from evenly spaced rows, whose offset advances with each frame.
        """
        stride = min(len(error), 1 + error.size // MAX_SAMPLING_PIXELS)
        rows = np.s_[self.update_count % stride :: stride]
        importance = error[rows] + compute_squared_error(frame[rows], state.present[rows])
        sample = draw_importance_sample(
            importance, self.state_class.REGRESSION_CONFIG.sample_count, self.update_count
        )
        return replace(sample, rows=rows.start + stride * sample.rows)

    def _update_weights(
        self, frame: Plane, forecast: Forecast, sample: PixelSample, mean_error: float
    ) -> None:
        """Update the regression at `sample`, for a `forecast` of `frame` with MSE `mean_error`."""
        exponent = self.state_class.REGRESSION_CONFIG.error_exponent
        sample_weights = sample.weights / (mean_error + INTENSITY_STEP**2 / 3) ** exponent
        if self.controls.gate_learning:
            x, y = self.gaze * frame.shape[1::-1]
            sigma = ATTENTION_SIGMA * max(frame.shape[:2])
            distance = np.hypot(sample.columns - x, sample.rows - y) / sigma
            attention = np.exp(-(distance**2) / 2).astype(np.float32)
            sample_weights = sample_weights * attention / (attention @ sample.weights)
        features = forecast.compute_features(sample)
        base_prediction = sample.gather(forecast.picture) - self.learner.weights @ features
        targets = sample.gather(frame) - base_prediction
        self.learner.update(features, targets, sample_weights, self.controls.plasticity)

    def _predict_next_frame(self, state: PredictorState) -> Forecast:
        weights, phase_weights = np.split(self.learner.weights, [math.prod(self.weight_shape)])
        forecast = state.predict_frame(weights.reshape(self.weight_shape))
        if self.controls.phase:
            changes = phase.predict_phase_changes(state.present, state.previous)
            forecast = phase.add_phase_terms(forecast, changes, phase_weights)
        return forecast

    @staticmethod
    def _prepare_feedback(state: PredictorState, forecast: Forecast) -> Plane:
        """Return the forecast without overshoot and colour drift, which feedback would amplify."""
        picture = state.clamp_prediction(forecast.picture.clip(0, 1))
        drift = np.subtract(cv2.mean(picture), cv2.mean(state.present))[:3]
        return picture - drift.astype(np.float32)

    def _ensure_forecast(self) -> Forecast:
        """Return the next frame's forecast. If it is not cached, compute and queue predictions."""
        return self._forecast or self._predict_to_horizon()

    def _predict_to_horizon(self, should_queue_all: bool = False) -> Forecast:
        """Queue the prediction at the horizon, and return the forecast of the next frame.

        With `should_queue_all`, also queue the predictions of the frames before the horizon.
        """
        assert self.model_state is not None
        state = self.model_state
        forecast = first_forecast = self._forecast = self._predict_next_frame(state)
        for _ in range(self.controls.horizon - 1):
            if should_queue_all:
                self.pending_predictions.append(to_pixels(forecast.picture))
            state = state.advance_to(self._prepare_feedback(state, forecast), self.controls)
            forecast = self._predict_next_frame(state)
        self.pending_predictions.append(to_pixels(forecast.picture))
        return first_forecast

    def _build_step(
        self, prediction: Pixels, error: Plane, model_error: float, copy_error: float
    ) -> Step:
        belief, (x, y) = self._belief, (self.gaze * error.shape[::-1]).tolist()
        pictures = prediction, to_pixels(belief.picture), error
        noise_floor = math.sqrt(max(belief.noise_variance, 0))
        return Step(*pictures, model_error, copy_error, belief.gain, noise_floor, (x, y))
