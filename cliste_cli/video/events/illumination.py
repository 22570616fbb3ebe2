"""The difference of two frames, compensated for exposure, white balance and infrared mode.

A 3×3 colour matrix and an offset are fitted to the whole frame, in one of two directions:

    forward:  difference = frame − (matrix · reference + offset)
    backward: difference = (matrix · frame + offset) − reference
"""

import numpy as np

from cliste_cli.video.events.log_frame import LogFrame
from cliste_cli.video.planes import Plane

IRLS_ITERATIONS = 3  # of iteratively reweighted least squares; enough to discount the objects
OUTLIER_SCALE = 0.02  # the residual at which a gradient has half its weight
RIDGE = 0.005  # pulls the matrix towards the identity where the scene has little colour
MAX_BACKWARD_ERROR_RATIO = 0.7  # to the forward fit's error, below which the backward fit is used
_IDENTITY = np.eye(3, dtype=np.float32)


def compute_compensated_difference(frame: LogFrame, reference: LogFrame) -> Plane:
    """Return `frame` − `reference` without global colour changes, of shape (3, height, width).

    Both directions are fitted, because a matrix can map colour to grey but not grey to colour.
    """
    gradients = np.stack([_compute_cell_gradients(reference), _compute_cell_gradients(frame)])
    (forward, backward), errors = _fit_colour_matrices(gradients, gradients[::-1])
    if errors[1] < MAX_BACKWARD_ERROR_RATIO * errors[0]:
        return -_compute_residual(reference, backward, frame)
    return _compute_residual(frame, forward, reference)


def _compute_cell_gradients(frame: LogFrame) -> Plane:
    """Return the differences (3, count) of adjacent cells, which smooth lighting barely affects."""
    return np.hstack([np.diff(frame.cell_means, axis=axis).reshape(3, -1) for axis in (1, 2)])


def _fit_colour_matrices(sources: Plane, targets: Plane) -> tuple[Plane, Plane]:
    """Return the matrices that map `sources` to `targets` (fit, 3, count), and the mean errors."""
    errors = np.square(targets - sources).sum(1, keepdims=True)
    for _ in range(IRLS_ITERATIONS):
        weighted_sources = (sources / (1 + errors / OUTLIER_SCALE**2)).mT
        cross_covariance, covariance = (
            values @ weighted_sources + RIDGE * _IDENTITY for values in (targets, sources)
        )
        matrices = cross_covariance @ np.linalg.inv(covariance)
        errors = np.square(targets - matrices @ sources).sum(1, keepdims=True)
    return matrices, np.sqrt(errors).mean((1, 2))


def _compute_residual(target: LogFrame, matrix: Plane, source: LogFrame) -> Plane:
    """Return `target` − `matrix` · `source`, minus its median over the cells in each channel."""
    offsets = np.sort(target.cell_means.reshape(3, -1) - matrix @ source.cell_means.reshape(3, -1))
    residual = target.channels.reshape(3, -1) - matrix @ source.channels.reshape(3, -1)
    residual -= offsets[:, offsets.shape[1] // 2, None]
    return np.asarray(residual.reshape(target.channels.shape))
