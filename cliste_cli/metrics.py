"""Picture similarity metrics: MSE, PSNR and SSIM."""

import math

import cv2
import numpy as np

from cliste_cli.picture import Pixels

SSIM_WINDOW_SIZE = 7
STRIP_ROW_COUNT = 64  # rows compared at a time, to stay in the CPU cache


def compute_mse(first: Pixels, second: Pixels) -> float:
    """Return the mean squared error between `first` and `second`, with pixels scaled to 0..1."""
    return float(cv2.norm(first, second, cv2.NORM_L2SQR)) / first.size / 255**2


def compute_psnr(mean_squared_error: float) -> float:
    """Return the PSNR in decibels for a `mean_squared_error` of pixels in 0..1; inf for 0."""
    return -10 * math.log10(mean_squared_error) if mean_squared_error else math.inf


def compute_ssim(first: Pixels, second: Pixels) -> float:
    """Return the mean SSIM (Wang et al., 2004) of the equally shaped `first` and `second`.

    The mean is over the RGB channels and all 7×7 windows, which shrink to fit a smaller picture.
    """
    window_height, window_width = (min(SSIM_WINDOW_SIZE, side) for side in first.shape[:2])
    window_area = window_height * window_width
    bessel_correction = window_area / max(1, window_area - 1)
    # The paper's stabilising constants, (K₁L)² and (K₂L)². Scaling c2 gives sample variances.
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2 / bessel_correction
    ssim_sum, window_count = 0.0, 0
    for top in range(0, len(first) - window_height + 1, STRIP_ROW_COUNT):
        bottom = top + STRIP_ROW_COUNT + window_height - 1
        x, y = (pixels[top:bottom].astype(np.float32) for pixels in (first, second))
        valid = np.s_[: len(x) - window_height + 1, : x.shape[1] - window_width + 1]
        mean_x, mean_y, mean_energy, mean_error = (
            cv2.blur(plane, (window_width, window_height), anchor=(0, 0))[valid]
            for plane in (x, y, x * x + y * y, np.square(x - y))
        )
        # Each factor is written as 1 − error / energy, which is accurate enough in float32.
        dc_energy, dc_error = mean_x * mean_x + mean_y * mean_y, np.square(mean_x - mean_y)
        structure = 1 - (mean_error - dc_error) / (mean_energy - dc_energy + c2)
        ssim_sum += float((structure * (1 - dc_error / (dc_energy + c1))).sum())
        window_count += structure.size
    return ssim_sum / window_count
