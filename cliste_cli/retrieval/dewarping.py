"""Removes the smooth, non-projective distortion of a curved page or a lens from a cue.

A polynomial displacement field is fitted to the optical flow between the cue and its reference. It
has too few terms to turn one picture into another.
"""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import FINAL_SAMPLES, Alignment
from cliste_cli.retrieval.difference import blur_plane
from cliste_cli.retrieval.geometry import Points
from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.sampling import SampleGrid
from cliste_cli.retrieval.thumbnail import UInt8Array

NO_ARRAY: Any = None  # OpenCV takes None for an absent array, though its stubs do not
SIGMA = 2.5  # samples over which local means and contrasts are taken
DEGREE = 6  # of the Legendre polynomials along each axis
MIN_GRID_SIDE = 24  # samples that the optical flow needs
REMAP_SIDE_LIMIT = 2**15 - 1  # pixels; cv2.remap refuses a picture this long
RESIDUAL_SCALES = 3.0, 1.5, 0.7, 0.4  # samples of residual that halve a weight, in each refit
LATTICE_SIDE = 64  # points along each side of the cue at which the field is evaluated


def dewarp_query(alignment: Alignment, polarity: int) -> Picture | None:
    """Return the cue of `alignment`, warped so that its homography holds everywhere, or None if
    its size is unsupported. `polarity` is −1 if the cue is a negative, and 1 otherwise."""
    grid, cue = alignment.make_grid(FINAL_SAMPLES), alignment.cue
    if min(grid.row_count, grid.column_count) < MIN_GRID_SIDE or max(cue.size) >= REMAP_SIDE_LIMIT:
        return None
    query = _normalise_contrast(alignment.sample_query(grid), polarity)
    reference = _normalise_contrast(grid.sample_thumbnail(alignment.reference_luma), 1)
    basis = _evaluate_basis(_make_lattice(*query.shape))
    coefficients = np.zeros((basis.shape[1], 2))
    for _ in range(3):
        field = (basis @ coefficients).reshape(*query.shape, 2).astype(np.float32)
        flow, confidence = _estimate_flow(reference, _apply_field(query, field))
        coefficients = _fit_field(basis, field + flow, confidence)
    return _warp_cue(alignment, grid, coefficients)


def _make_lattice(row_count: int, column_count: int) -> Points:
    """Return the cell centres of a grid over the unit square, as x and y."""
    centres = np.indices((row_count, column_count))[::-1].reshape(2, -1).T + 0.5
    return np.asarray(centres / (column_count, row_count), float)


def _evaluate_basis(points: Points) -> Points:
    x, y = (2 * points.clip(0, 1) - 1).T
    return np.polynomial.legendre.legvander2d(x, y, [DEGREE, DEGREE])


def _normalise_contrast(plane: Plane, polarity: int) -> UInt8Array:
    """Return the detail of `plane` at uniform contrast: the flow assumes constant brightness."""
    valid = (plane >= 0).astype(np.float32)
    detail = (plane - blur_plane(plane * valid, SIGMA) / (blur_plane(valid, SIGMA) + 1e-6)) * valid
    detail = polarity * detail / (np.sqrt(blur_plane(detail * detail, SIGMA)) + 2)
    return np.asarray(128 + 48 * detail.clip(-2.6, 2.6), np.uint8)


def _apply_field(image: UInt8Array, field: Plane) -> UInt8Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return np.asarray(cv2.remap(image, field, NO_ARRAY, flags, None, cv2.BORDER_REPLICATE), "u1")


def _estimate_flow(reference: UInt8Array, query: UInt8Array) -> tuple[Plane, Plane]:
    """Return the optical flow, and a confidence from 0 to 1 for each of its vectors."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_FAST)
    estimator.setFinestScale(0)
    flow = np.asarray(estimator.calc(reference, query, NO_ARRAY), np.float32)
    a, b = (image - np.float32(128) for image in (reference, _apply_field(query, flow)))
    correlation = blur_plane(a * b, SIGMA) / (
        np.sqrt(blur_plane(a * a, SIGMA) * blur_plane(b * b, SIGMA)) + 100
    )
    return flow, np.maximum(correlation, 0) ** 4


def _fit_field(basis: Points, field: Plane, confidence: Plane) -> Points:
    """Return the (terms, 2) coefficients of `field`, by iteratively reweighted ridge regression."""
    subset = np.s_[1::3, 1::3]
    basis = basis.reshape(*confidence.shape, -1)[subset].reshape(-1, basis.shape[1])
    targets, confidence = field[subset].reshape(-1, 2), confidence[subset].ravel()
    degrees = np.add.outer(range(DEGREE + 1), range(DEGREE + 1)).ravel()
    ridge, weights = np.diag(0.002 * (degrees + 0.1) ** 2), confidence
    for scale in RESIDUAL_SCALES:
        solution = np.linalg.solve(basis.T * weights @ basis + ridge, basis.T * weights @ targets)
        weights = confidence / (1 + np.square(basis @ solution - targets).sum(axis=1) / scale**2)
    return np.asarray(solution, float)


def _warp_cue(alignment: Alignment, grid: SampleGrid, coefficients: Points) -> Picture:
    picture, size = alignment.cue.picture, alignment.cue.size
    to_cue, extent = alignment.homography @ grid.to_picture, (grid.column_count, grid.row_count)
    lattice = _make_lattice(LATTICE_SIDE, LATTICE_SIDE) * size
    sources = geometry.transform_points(np.linalg.inv(to_cue), lattice).clip(0, extent)
    targets = sources + _evaluate_basis(sources / extent) @ coefficients
    shifts = geometry.transform_points(to_cue, targets) - geometry.transform_points(to_cue, sources)
    field = np.asarray(cv2.resize(shifts.reshape(LATTICE_SIDE, -1, 2).astype("f4"), size), "f4")
    mask = (
        None if picture.hidden is None else _apply_field(picture.hidden * np.uint8(255), field) > 0
    )
    return replace(picture, pixels=_apply_field(picture.pixels, field), hidden=mask)
