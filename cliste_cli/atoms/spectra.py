"""Local power spectra of a picture's visible gradients, which describe its texture.

A spectrum has the layout of `rfft2`: (SPECTRUM_SIZE, SPECTRUM_SIZE // 2 + 1).
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cliste_cli.atoms.dictionary import SPECTRUM_SIZE, Floats, Ints
from cliste_cli.atoms.pyramid import PyramidLevel

LAG_WINDOW_SIGMA = 10  # pixels; the Gaussian taper on a measured autocorrelation
# Maps RGB to brightness and red − blue.
OPPONENT_COLOUR_MATRIX = np.array([[0.58, 0.58, 0.58], [1, 0, -1]], np.float32)

_COORDINATES = np.arange(SPECTRUM_SIZE, dtype=np.float32)
_LAGS = np.minimum(_COORDINATES, SPECTRUM_SIZE - _COORDINATES)
_LAG_WINDOW = np.exp(-(_LAGS[:, None] ** 2 + _LAGS**2) / (2 * LAG_WINDOW_SIGMA**2))
# Each pixel's distance from the centre of a window.
CENTRE_DISTANCES: Floats = np.hypot(*np.meshgrid(*[_COORDINATES - (SPECTRUM_SIZE - 1) / 2] * 2))
# The power gain of finite differences at each frequency, along one axis and summed over both.
_AXIS_GAIN = 2 - 2 * np.cos(_LAGS * (2 * np.pi / SPECTRUM_SIZE))
GRADIENT_GAIN: Floats = _AXIS_GAIN[:, None] + _AXIS_GAIN[: SPECTRUM_SIZE // 2 + 1]
_ANGLES = np.arctan2(np.fft.fftfreq(SPECTRUM_SIZE)[:, None], np.fft.rfftfreq(SPECTRUM_SIZE))
_ORIENTATION_PHASORS = np.exp(2j * _ANGLES).astype(np.complex64)


def compute_autocorrelations(spectra: Floats) -> Floats:
    """Return the autocorrelations of `spectra`, indexed by lag (dy, dx) modulo `SPECTRUM_SIZE`.

    Each is normalised to 1 at lag 0.
    """
    covariances = np.fft.irfft2(spectra, norm="ortho")
    return np.asarray(covariances / covariances[..., :1, :1], np.float32)


def measure_spectra(level: PyramidLevel, rows: Ints, columns: Ints, sigma: float) -> Floats:
    """Return the gradient spectrum, of mean 1, around each point (`rows`, `columns`) of `level`.

    The window is a Gaussian of `sigma` pixels. The points must lie at least `SPECTRUM_SIZE` / 2
    pixels inside `level`. A flat region has a white spectrum.
    """
    channels = np.moveaxis(cv2.transform(level.pixels[..., :3], OPPONENT_COLOUR_MATRIX), -1, 0)
    weights, gradients = level.visibility, np.zeros((2, *channels.shape), np.float32)
    gradients[0, :, 1:] = np.diff(channels, axis=1) * np.minimum(weights[1:], weights[:-1])
    gradients[1, :, :, 1:] = np.diff(channels, axis=2) * np.minimum(weights[:, 1:], weights[:, :-1])
    all_windows = sliding_window_view(
        gradients.reshape(-1, *weights.shape), (SPECTRUM_SIZE, SPECTRUM_SIZE), (1, 2)
    )
    windows = all_windows[:, rows - SPECTRUM_SIZE // 2, columns - SPECTRUM_SIZE // 2]
    windows *= np.exp(-(CENTRE_DISTANCES**2) / (2 * sigma**2))
    power = np.square(np.abs(np.fft.rfft2(windows, norm="ortho"))).sum(0) + 1e-6
    smoothed = np.fft.rfft2(compute_autocorrelations(power) * _LAG_WINDOW, norm="ortho").real
    return normalise_spectra(np.maximum(smoothed, 1e-7))


def compute_coherence(spectra: Floats) -> Floats:
    """Return the orientation coherence of each of `spectra`: 1 for a straight edge, 0 for noise."""
    return np.asarray(
        np.abs((spectra * _ORIENTATION_PHASORS).sum((-2, -1))) / spectra.sum((-2, -1))
    )


def normalise_spectra(spectra: Floats) -> Floats:
    """Return `spectra`, each scaled to a mean of 1."""
    normalised: Floats = spectra / spectra.mean((-2, -1), keepdims=True)
    return normalised
