"""The baseline for frame prediction: extrapolation of OpenCV's DIS optical flow."""

from functools import cache
from typing import Any

import cv2
from numpy.typing import NDArray

type Array = NDArray[Any]
_NO_INITIAL_FLOW: Any = None  # DISOpticalFlow.calc accepts None, but its type stub does not


@cache
def _get_flow_estimator() -> cv2.DISOpticalFlow:
    return cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)


def extrapolate_frame(previous: Array, present: Array) -> Array:
    """Return the next frame: `present`, warped by the flow between it and `previous`.

    All three are 8-bit RGB (height, width, 3).
    """
    present_grey = cv2.cvtColor(present, cv2.COLOR_RGB2GRAY)
    previous_grey = cv2.cvtColor(previous, cv2.COLOR_RGB2GRAY)
    flow = _get_flow_estimator().calc(present_grey, previous_grey, _NO_INITIAL_FLOW)
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(present, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)
