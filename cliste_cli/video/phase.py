"""The regression terms of `--phase`, from the phase velocity in a bank of complex Gabor filters."""

from functools import lru_cache

import numpy as np

from cliste_cli.video.planes import Plane, average_channels, blur_plane
from cliste_cli.video.regression import Forecast, PixelSample

WAVELENGTHS = (8, 16)  # pixels
ORIENTATION_COUNT = 4
RELATIVE_BANDWIDTH = 0.35  # a filter's sigma in frequency, divided by its centre frequency
TERMS = tuple(f"phase {wavelength} px" for wavelength in WAVELENGTHS)


@lru_cache(maxsize=len(WAVELENGTHS))
def _build_gabor_bank(height: int, width: int, wavelength: int) -> Plane:
    """Return the filters' frequency responses, of shape (orientation, height, width)."""
    # Frequencies are in cycles per wavelength.
    y_frequency = np.fft.fftfreq(height)[:, None] * wavelength
    x_frequency = np.fft.fftfreq(width) * wavelength
    angles = np.arange(ORIENTATION_COUNT)[:, None, None] * np.pi / ORIENTATION_COUNT
    squared_distance = (y_frequency - np.sin(angles)) ** 2 + (x_frequency - np.cos(angles)) ** 2
    bank: Plane = np.exp(-squared_distance / (2 * RELATIVE_BANDWIDTH**2)).astype(np.float32)
    bank[:, 0, 0] = 0
    return bank


def predict_phase_changes(present: Plane, previous: Plane) -> list[Plane]:
    """Return a map (height, width) of the next brightness change for each of WAVELENGTHS.

    Assumes that each filter's phase advances again as it did from `previous` to `present`.
    """
    spectra = np.fft.fft2(np.stack([average_channels(present), average_channels(previous)]))
    changes = []
    for wavelength in WAVELENGTHS:
        change = np.zeros(present.shape[:2], np.float32)
        sigma = wavelength / 4
        for frequency_response in _build_gabor_bank(*change.shape, wavelength):
            response, previous_response = np.fft.ifft2(spectra * frequency_response)
            rotation = response * previous_response.conj()
            rotation = blur_plane(rotation.real, sigma) + 1j * blur_plane(rotation.imag, sigma)
            change += (response * (rotation - abs(rotation)) / (abs(rotation) + 1e-9)).real
        changes.append(change)
    return changes


def add_phase_terms(forecast: Forecast, changes: list[Plane], weights: Plane) -> Forecast:
    """Return `forecast` plus Σ `weights` · `changes`, with `changes` as additional features."""

    def compute_features(sample: PixelSample) -> Plane:
        sampled_changes = [change[sample.rows, sample.columns] for change in changes]
        return np.vstack([forecast.compute_features(sample), *sampled_changes])

    picture = forecast.picture + np.tensordot(weights, changes, 1)[..., None]
    return Forecast(picture, compute_features)
