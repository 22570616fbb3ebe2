"""The user's options for video prediction and event detection."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cliste_cli import ranges

ModelName = Literal["linear", "motion"]
AttentionMode = Literal["follow", "centre"]
PanelName = Literal["all", "past", "present", "belief", "future", "surprise"]


@dataclass(frozen=True)
class Controls:
    """Options of `predict-video`.

    Attributes:
        model: The predictor: one linear filter, or motion compensation.
        memory: The update rate of the background, which is a slow running average.
        plasticity: The forgetting rate of the online regression.
        precision: Whether to denoise. If false, the belief is the frame itself.
        horizon: The number of frames from the last one seen to the one predicted.
        dream: The prediction's weight in the model's input; the frame has the rest. Above 0, it
            disables learning and `skip_duplicates`.
        freeze: Whether to keep the learned weights fixed.
        attention: Whether the gaze follows the peak of the error, or stays at the centre.
        gate_learning: Whether to learn only near the gaze.
        surprise_gain: The brightness factor of surprise pictures.
        phase: Whether to add regression terms for the phase velocity.
        skip_duplicates: Whether the model ignores a repeated frame.
        threshold: The minimum contrast of an event with its background, in 0..1.
    """

    model: ModelName = "motion"
    memory: Annotated[float, ranges.FRACTION] = 0.04
    plasticity: Annotated[float, ranges.FRACTION] = 0.05
    precision: bool = True
    horizon: Annotated[int, ranges.HORIZON] = 1
    dream: Annotated[float, ranges.FRACTION] = 0.0
    freeze: bool = False
    attention: AttentionMode = "follow"
    gate_learning: bool = False
    surprise_gain: Annotated[float, ranges.SURPRISE_GAIN] = 4.0
    phase: bool = False
    skip_duplicates: bool = True
    threshold: Annotated[float, ranges.FRACTION] = 0.03

    @property
    def should_learn(self) -> bool:
        """Whether the weights are updated. Learning from a dream would reinforce its errors."""
        return not self.freeze and not self.dream
