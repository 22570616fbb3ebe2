"""The interface between `Predictor` and its models (`linear` and `motion`)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from cliste_cli.video.controls import Controls
from cliste_cli.video.planes import Plane
from cliste_cli.video.regression import Forecast


@dataclass(frozen=True)
class Surprise:
    """The prediction of a new frame, and its error maps (height, width)."""

    prediction: Plane  # clipped to 0..1
    local_error: Plane  # squared, and averaged over 3×3 pixels
    running_error: Plane  # the running mean of `local_error`


@dataclass(frozen=True)
class Belief:
    """The denoised estimate of a frame."""

    picture: Plane
    gain: float  # the mean Kalman gain, which is the frame's weight in `picture`
    noise_variance: float  # the estimated variance of the camera's noise


@dataclass(frozen=True)
class RegressionConfig:
    """The layout of a model's weight table, and the hyperparameters for learning it."""

    terms: tuple[str, ...]  # the table's rows
    conditions: tuple[str, ...]  # the table's columns
    sample_count: int  # pixel values sampled per frame
    ridge: float  # for this and `relative_ridge`, see `OnlineRidgeRegression`
    relative_ridge: float = 0.0
    error_exponent: float = 0.0  # a frame's weight is about MSE ** −error_exponent
    shrinkage_factor: float = 1.0  # multiplies the least-squares solution
    base_term: str | None = None  # the term whose weight is 1 before any learning


class PredictorState(Protocol):
    """A model's summary of the frames so far.

    An implementation is a frozen dataclass of arrays, which a forecast store saves by field name.
    """

    REGRESSION_CONFIG: ClassVar[RegressionConfig]

    @property
    def present(self) -> Plane:
        """The latest belief."""

    @property
    def previous(self) -> Plane:
        """The belief before `present`."""

    @property
    def slow(self) -> Plane:
        """The background: a slow running average of the beliefs."""

    @classmethod
    def from_first_frame(cls, frame: Plane, controls: Controls) -> tuple[Self, Belief]:
        """Return the state and the belief for a scene that starts with `frame`."""

    def predict_frame(self, weights: Plane) -> Forecast:
        """Return the forecast of the next frame for the table `weights` (term, condition)."""

    def update(
        self, frame: Plane, wait_for_surprise: Callable[[], Surprise], controls: Controls
    ) -> tuple[Self, Belief]:
        """Return the state and the belief after observing `frame`.

        `wait_for_surprise` blocks until another thread has predicted and scored `frame`. A model
        that does not call it runs in parallel with that thread.
        """

    def clamp_prediction(self, prediction: Plane) -> Plane:
        """Return `prediction` without the overshoot that would grow under repeated feedback."""

    def advance_to(self, picture: Plane, controls: Controls) -> Self:
        """Return the next state, taking `picture`, the model's own prediction, as the belief."""
