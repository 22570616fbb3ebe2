"""The number formats of stored percepts, and their dequantisation."""

from enum import StrEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cliste_cli.vsa.binding import Vectors


class PerceptDtype(StrEnum):
    """The format of a stored component. `int4` and `int8` apply to each of its two parts."""

    int4 = "int4"
    int8 = "int8"
    complex64 = "complex64"
    complex128 = "complex128"


PerceptDtypeName = Literal["int4", "int8", "complex64", "complex128"]
# The power of the rounding error / the power of the signal.
QUANTISATION_NOISE = {
    PerceptDtype.int4: 0.03,
    PerceptDtype.int8: 2e-4,
    PerceptDtype.complex64: 1e-7,
    PerceptDtype.complex128: 1e-7,
}


def dequantise_percepts(
    codes: NDArray[Any], gains: NDArray[np.float32], dtype: PerceptDtype
) -> Vectors:
    """Return the percepts (regions, dim) stored as `codes` in `dtype`, with `gains` (regions,).

    An integer code stands for gain × (code − the midpoint of its range). An `int4` byte has the
    real part in its low four bits; `int8` codes alternate between real and imaginary parts.
    """
    if dtype is PerceptDtype.int4:
        byte = np.arange(256)
        values = (byte % 16 - 7.5 + 1j * (byte // 16 - 7.5)).astype(np.complex64).take(codes)
    elif dtype is PerceptDtype.int8:
        values = (codes - np.float32(127.5)).view(np.complex64)
    else:
        values = codes
    percepts: Vectors = values * gains[:, None]
    return percepts
