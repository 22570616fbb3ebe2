"""Accepts one aligned reference as a copy of the cue, or rejects it with a reason.

Each `check_…` function returns None if its test passes, and otherwise the reason.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from cliste_cli.retrieval.alignment import Alignment, simplify_alignment
from cliste_cli.retrieval.geometry import Box
from cliste_cli.retrieval.matching.alignment_score import VERIFICATION_SAMPLES, AlignmentScore
from cliste_cli.retrieval.matching.block_statistics import (
    BLOCK_SIZE,
    MIN_VISIBLE_ENERGY,
    QUANTISATION_ENERGY,
    compute_quantile,
)
from cliste_cli.retrieval.sampling import SampleGrid
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.window_hashes.fitting import CropFit

REJECTED_SCORE_FACTOR = 0.4  # on the score of a rejected homography
MAX_COARSENING_COUNT = 3  # times that the grid's step is doubled
MIN_COARSENED_SIDE = 5 * BLOCK_SIZE  # samples; a grid must be longer each way to be coarsened
DETAILED_QUANTILE = 0.7  # of the blocks' detail, from which a block is detailed
MIN_DETAILED_ENERGY = 8 * QUANTISATION_ENERGY  # of such blocks, for their correlation to count


@dataclass(frozen=True, eq=False)
class Candidate:
    """One position of a cue in a stored picture, and the result of verifying it."""

    picture_id: int
    metrics: AlignmentScore
    score: float  # 0 to 1: a crop's `CropFit.score`, or as `verify_alignment` describes
    rejection: str | None  # the reason; None if it is verified
    crop_fit: CropFit | None = None  # if it was verified as a crop, to the pixel
    stage: str = ""  # the name of the pipeline's stage that found it

    @property
    def alignment(self) -> Alignment:
        return self.metrics.alignment

    @property
    def is_verified(self) -> bool:
        return self.rejection is None

    @property
    def is_small_crop(self) -> bool:
        """Whether it has a `crop_fit` of a small cue, which may still be longer than the crop."""
        return self.crop_fit is not None and self.alignment.cue.is_small

    @property
    def is_whole_crop(self) -> bool:
        """Whether `crop_fit` covers the whole cue, and not only one window of it."""
        return self.crop_fit is not None and self.alignment.cue.fits_in_crop

    @property
    def changed_fraction(self) -> float:
        """The fraction of the common detail that differs."""
        if (fit := self.crop_fit) and self.is_whole_crop and self.metrics.coverage.cue > 0.99:
            return 1 - (fit.max_unoccluded_evidence + 1) / (fit.max_evidence + 1)
        return max(self.metrics.changed_fraction, self.alignment.cue.dewarped_fraction)

    @cached_property
    def sort_key(self) -> tuple[bool, float]:
        """Higher is better. All candidates of a small cue cover about the same area."""
        is_weighted = self.is_verified and not self.alignment.cue.is_small
        return self.is_verified, self.score * (self.metrics.evidence if is_weighted else 1)


def measure_alignment(
    alignment: Alignment, thresholds: Thresholds, max_samples: int = VERIFICATION_SAMPLES
) -> AlignmentScore:
    """Return the measurements of `alignment` on a grid of at most about `max_samples`² samples."""
    grid = alignment.make_grid(max_samples)
    return AlignmentScore(alignment, grid, thresholds.full_frame_coverage)


def verify_alignment(picture_id: int, alignment: Alignment, thresholds: Thresholds) -> Candidate:
    """Return the candidate for `alignment` with the picture `picture_id`, measured on the finest
    grid that passes `thresholds`: a blurred or noisy copy agrees only on a coarse one. If none
    passes, the copy classifier may still accept it. The score is the blocks' weighted mean squared
    correlation, reduced if there is little evidence or the candidate is rejected."""
    metrics = finest = measure_alignment(alignment, thresholds)
    grid, rejection = finest.grid, check_agreement(finest, thresholds)
    for _ in range(MAX_COARSENING_COUNT):
        if not rejection or min(grid.row_count, grid.column_count) <= MIN_COARSENED_SIDE:
            break
        coarse = replace(finest, grid=(grid := SampleGrid.from_box(alignment.box, 2 * grid.step)))
        if not (check_agreement(coarse, thresholds) or _is_refuted(finest, coarse, thresholds)):
            metrics, rejection = coarse, None
    if rejection and (  # a copy under large captions, or a cut-out, has lost too much to pass
        metrics.evidence > thresholds.min_classifier_evidence
        and max(metrics.coverage) > thresholds.min_coverage
        and metrics.copy_log_odds > thresholds.min_classifier_log_odds
    ):
        rejection = None
    if not rejection:
        inliers, step = metrics.locate_blocks(metrics.blocks.inlier_mask), metrics.grid.step
        simple = simplify_alignment(alignment, inliers, step)
        if simple is not alignment and simple.is_plausible(thresholds):
            metrics = replace(metrics, alignment=simple, grid=SampleGrid.from_box(simple.box, step))
    energy, correlation = metrics.blocks.reference_energy, metrics.blocks.correlation.clip(0)
    texture = metrics.blocks.texture * metrics.matched_box_mask
    weights = texture * energy / (energy + MIN_VISIBLE_ENERGY)
    score = float((correlation**2 * weights).sum() / (weights.sum() + 1e-9))
    score *= min(1, metrics.evidence / thresholds.min_evidence)
    score *= REJECTED_SCORE_FACTOR if rejection else 1
    return Candidate(picture_id, metrics, score, rejection)


def check_agreement(metrics: AlignmentScore, thresholds: Thresholds) -> str | None:
    """Return why `metrics` show too little agreement for a copy, or None."""
    if rejection := (
        thresholds.check("min_evidence", metrics.evidence)
        or thresholds.check("min_coverage", max(metrics.coverage))
    ):
        return rejection
    lost = metrics.lost_fraction
    if min(metrics.coverage) > thresholds.full_frame_coverage:
        return thresholds.check("max_lost_fraction", lost)
    rejection = thresholds.check("max_partial_lost_fraction", lost)
    if max(metrics.coverage) >= thresholds.major_coverage:
        return rejection and (
            thresholds.check("max_edited_lost_fraction", lost)
            or thresholds.check("max_altered_fraction", lost + metrics.changed_fraction)
        )
    if metrics.is_coarse and not rejection:
        return thresholds.check("min_coarse_evidence", metrics.evidence)
    return rejection


def check_template(candidate: Candidate, thresholds: Thresholds) -> str | None:
    """Return why the classifier takes `candidate` for a mere shared template, or None."""
    if rejection := _check_finer_grid(candidate, thresholds):
        return rejection
    metrics, min_evidence = candidate.metrics, thresholds.min_coarse_evidence
    if metrics.is_coarse:
        fine = measure_alignment(candidate.alignment, thresholds)
        metrics = fine if fine.evidence > min_evidence else metrics
    if (
        candidate.is_small_crop  # too few blocks to classify
        or metrics.evidence <= thresholds.min_evidence
        or metrics.blocks.overall_lost_fraction < thresholds.min_template_lost_fraction
    ):
        return None
    log_odds = metrics.copy_log_odds
    is_uncertain = thresholds.min_copy_log_odds < log_odds < thresholds.certain_copy_log_odds
    if is_uncertain and metrics.evidence > min_evidence and not metrics.is_coarse:
        finer = measure_alignment(candidate.alignment, thresholds, 2 * VERIFICATION_SAMPLES)
        return thresholds.check("min_fine_copy_log_odds", finer.copy_log_odds)
    return thresholds.check("min_copy_log_odds", log_odds)


def verify_crop(
    picture_id: int, alignment: Alignment, fit: CropFit, margin: float, thresholds: Thresholds
) -> Candidate:
    """Return the candidate for the `fit` of one window of a cue at `alignment`. `margin` is the
    lead of its score over the best fit that is significantly different. Unless the cue is small,
    too little coverage or too much lost detail in the whole cue also rejects it."""
    metrics = measure_alignment(alignment, thresholds)
    rejection = check_crop(fit, margin, thresholds)
    if alignment.cue.fits_in_crop:
        metrics = replace(metrics, min_untrimmed_coverage=0)
    if not (rejection or alignment.cue.is_small) and check_agreement(metrics, thresholds):
        rejection = thresholds.check("min_coverage", max(metrics.coverage))
        lost_fraction = metrics.lost_fraction
        rejection = rejection or thresholds.check("max_partial_lost_fraction", lost_fraction)
    return Candidate(picture_id, metrics, min(max(fit.score, 0.0), 1.0), rejection, fit)


def check_crop(fit: CropFit, margin: float, thresholds: Thresholds) -> str | None:
    """Return why `fit`, whose score leads by `margin`, does not identify a crop, or None."""
    if rejection := thresholds.check("min_detail", fit.max_fine_evidence):
        return rejection
    fine_fraction = fit.fine_explained_fraction
    has_coarse_match = (
        fit.occluded_fraction < thresholds.max_coarse_occluded_fraction
        and fit.explained_fraction > thresholds.min_coarse_explained_fraction
        and fit.evidence > thresholds.min_coarse_crop_evidence
        and fine_fraction > thresholds.min_fine_explained_fraction
        and margin > thresholds.min_score_margin
    )
    if has_coarse_match:
        return None
    return (
        thresholds.check("max_occluded_fraction", fit.occluded_fraction)
        or thresholds.check("min_explained_fraction", min(fit.explained_fraction, fine_fraction))
        or thresholds.check("min_fine_evidence", fit.fine_evidence * fine_fraction)
    )


def is_better_fit(first: CropFit, second: CropFit, thresholds: Thresholds) -> bool:
    """Return whether `first` beats `second` by more than the cue's own degradation explains."""
    unexplained = first.max_unoccluded_evidence - first.evidence
    margin = thresholds.crop_margin + thresholds.crop_residual_margin * unexplained
    return (first.score - second.score) * first.max_evidence > margin


def _check_finer_grid(candidate: Candidate, thresholds: Thresholds) -> str | None:
    """Return why `candidate` agrees only in layout, or None. A finer grid has more blocks, so a
    sharp copy gains evidence on it. If `candidate` loses evidence, the classifier decides there."""
    metrics = candidate.metrics
    if candidate.is_small_crop or not (
        metrics.is_coarse
        or metrics.blocks.overall_lost_fraction >= thresholds.min_template_lost_fraction
    ):
        return None
    fine = measure_alignment(candidate.alignment, thresholds, 2 * VERIFICATION_SAMPLES)
    is_weaker = fine.grid.step < metrics.grid.step and fine.evidence < metrics.evidence
    if is_weaker and _is_sharp(fine, metrics, thresholds):
        return thresholds.check("min_sharp_copy_log_odds", fine.copy_log_odds)
    return None


def _is_refuted(fine: AlignmentScore, coarse: AlignmentScore, thresholds: Thresholds) -> bool:
    """Return whether the cue is neither blurred nor noisy on the `fine` grid, yet is unrelated
    there. Two pages of one layout are such a pair, though they agree on the `coarse` grid."""
    has_low_loss = 2 * coarse.lost_fraction < thresholds.max_partial_lost_fraction
    is_major = max(coarse.coverage) >= thresholds.major_coverage
    if has_low_loss and is_major and coarse.evidence > thresholds.decisive_coarse_evidence:
        return False  # only their grain or their focus differs
    correlation = _measure_detailed_blocks(fine, coarse.matched_box)[1]
    is_weak = correlation < thresholds.min_fine_correlation or 2 * fine.evidence < coarse.evidence
    return is_weak and _is_sharp(fine, coarse, thresholds)


def _is_sharp(fine: AlignmentScore, coarse: AlignmentScore, thresholds: Thresholds) -> bool:
    """Return whether the `fine` grid has detail, and about the same gain as the `coarse` one. Blur
    or noise in either picture changes that gain."""
    gain, _, energy = _measure_detailed_blocks(fine, coarse.matched_box)
    ratio = gain / (_measure_detailed_blocks(coarse, coarse.matched_box)[0] + 1e-9)
    has_equal_gain = 1 / thresholds.max_contrast_ratio < ratio < thresholds.max_contrast_ratio
    return has_equal_gain and energy > MIN_DETAILED_ENERGY


def _measure_detailed_blocks(metrics: AlignmentScore, box: Box) -> list[float]:
    """Return the median gain, correlation and reference energy of the detailed blocks in `box`."""
    blocks, energy = metrics.blocks, metrics.blocks.reference_energy
    mask, detail = metrics.select_blocks(box) & blocks.valid_mask, energy * blocks.texture
    # In a sparse picture the quantile is 0, and would select the flat blocks too.
    mask &= detail >= max(compute_quantile(detail[mask], DETAILED_QUANTILE), QUANTISATION_ENERGY)
    gains = (blocks.query_energy.clip(0) / (energy + QUANTISATION_ENERGY)) ** 0.5
    return [compute_quantile(values[mask], 0.5) for values in (gains, blocks.correlation, energy)]
