"""The tunable limits by which a search accepts a candidate, rejects one, or stops.

The constants of a measurement, and fixed multiples of these limits, are in the modules themselves.
The defaults were set on edited copies and crops of the training pictures, on generated forms, chats
and pages, and on the development clips. Fractions run from 0 to 1.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The package's docstring defines the terms, with `CropFit` (explained and occluded fractions)
    and `Difference` (excess, in grey levels)."""

    # Queries, by the nats of fine detail in their most detailed window, and variants.
    min_detail: float = 12.0  # below it, a query is blank: neighbouring positions fit equally
    low_contrast_detail: float = 100.0  # below it, finding nothing is ambiguous
    min_background_fraction: float = 0.6  # of the border, in one colour, around a cut-out shape
    background_tolerance: int = 12  # levels from that colour
    min_dewarp_lost_fraction: float = 0.15  # a candidate that has lost less is not warped
    min_dewarp_gain: float = 1.4  # the factor by which dewarping must raise the evidence

    # Hypotheses.
    min_support: float = 0.22  # which 499 of 500 true keypoint hypotheses have
    min_relative_support: float = 0.15  # of the first verified hypothesis's, to try another
    max_consecutive_failures: int = 6
    extra_candidate_count: int = 3  # verified beyond the hits requested, to compare those with
    max_expansions: int = 6  # pictures whose template is searched for further candidates
    min_window_evidence: float = 25.0  # nats, for a window match to be fitted
    min_relative_window_evidence: float = 0.5  # of the best window match's
    min_hash_correlation: float = 0.97  # of two global hashes

    # Alignment.
    min_inlier_fraction: float = 0.55  # of the blocks around a hypothesis
    strong_support: float = 1.0  # which exempts a hypothesis from that
    abort_inlier_fraction: float = 0.2  # in the first window; steps do not recover from less
    max_anisotropy: float = 4.5  # the ratio of a homography's two scales
    max_depth_ratio: float = 3.0  # of its farthest and nearest corners

    # Difference. The baseline is the usual error of the blocks of equal contrast.
    outlier_factor: float = 2.5  # times the baseline, is the error that resampling explains
    max_baseline_error: float = 3.0  # grey levels, in a flat block
    max_baseline_error_slope: float = 0.06  # more, for each grey level of contrast
    max_shift: float = 0.8  # samples of misalignment that resampling explains
    max_blur: float = 0.6  # half the variance, in samples², of a blur that it explains
    copy_tolerance: float = 4.0  # the excess allowed in a redundant file's pixels
    thumbnail_tolerance: float = 1.0  # in its thumbnail, which no codec has touched
    max_colour_cast: float = 2.5  # levels by which a ninth of it may differ
    resized_tolerance_factor: float = 1.5  # on blur, shift and cast, since resizing aliases
    duplicate_tolerance: float = 5.0  # between two stored pictures that both match
    fill_tolerance: float = 10.0  # between a damaged picture and the source that fills it

    # Verification of a homography.
    min_evidence: float = 14.0
    min_dewarped_evidence: float = 42.0  # replaces it, since dewarping fits 98 more parameters
    min_coverage: float = 0.15  # of either picture; a logo has less
    full_frame_coverage: float = 0.8  # of both pictures
    max_lost_fraction: float = 0.45  # in a full-frame match
    max_partial_lost_fraction: float = 0.2  # in any other, since parts agree by chance more often
    major_coverage: float = 0.6  # of either picture, from which these two limits apply instead:
    max_edited_lost_fraction: float = 0.33
    max_altered_fraction: float = 0.56  # the lost and the changed fraction together
    min_coarse_evidence: float = 42.0  # on a coarse grid, with less coverage than that
    decisive_coarse_evidence: float = 56.0  # with less, the fine grid must not contradict it:
    max_contrast_ratio: float = 1.6  # of the two grids; beyond it the fine one is blurred or noisy
    min_fine_correlation: float = 0.5  # on the fine grid otherwise
    min_classifier_evidence: float = 85.0  # for the classifier to accept, however much is lost
    min_classifier_log_odds: float = 5.0
    min_template_lost_fraction: float = 0.08  # below it, the classifier cannot reject
    min_copy_log_odds: float = -1.0  # below it, the pictures share only a template
    certain_copy_log_odds: float = 4.0  # between the two, a grid that is twice as fine decides:
    min_fine_copy_log_odds: float = -3.0
    min_sharp_copy_log_odds: float = 1.5  # on a finer grid that is sharp, yet has less evidence
    scale_limit_margin: float = 1.05  # a factor on the `max_scale` option

    # Verification of a crop, by its fine detail or, if JPEG has erased that, its coarse.
    max_occluded_fraction: float = 0.5
    min_explained_fraction: float = 0.2
    min_fine_evidence: float = 14.0
    max_coarse_occluded_fraction: float = 0.35
    min_coarse_explained_fraction: float = 0.36
    min_coarse_crop_evidence: float = 150.0
    min_fine_explained_fraction: float = -0.1  # less contradicts the coarse detail
    min_score_margin: float = 0.18  # over the best crop that is not a copy of this one
    exact_explained_fraction: float = 0.9  # of a crop that has even the noise of its source
    unscaled_explained_fraction: float = 0.75  # of one that was neither rotated nor resized
    min_retry_coverage: float = 0.9  # of a small query, to verify a homography as a crop
    min_homography_gain: float = 1.1  # times a crop's evidence, for a homography to replace it

    # Reranking. In each block where two references differ, the query's preference for one of
    # them runs from −1 to 1.
    crop_margin: float = 8.0  # nats by which one crop must beat another
    crop_residual_margin: float = 0.1  # more, for each nat that it leaves unexplained
    min_relative_evidence: float = 0.3  # of the best candidate's, for a rejected one to compete
    min_repeat_evidence: float = 0.9  # of the best candidate's, at a second position in its picture
    repeat_score_margin: float = 0.03  # by which the score of that position may be lower
    min_shared_evidence: float = 0.25  # the fraction that two competing candidates have in common
    min_preference: float = 0.3  # the mean over n blocks, plus `preference_margin` / √n
    preference_margin: float = 0.4
    min_block_preference: float = 0.6  # a changed block with less is an outlier
    max_outlier_ratio: float = 0.25  # to the blocks that differ from the other reference
    min_unique_detail: float = 40.0  # blocks that only the winner explains, which double that ratio
    min_replaced_fraction: float = 0.55  # of a block's detail, if it shows other content
    max_replaced_ratio: float = 0.03  # of such outliers
    min_text_correlation: float = 0.97  # of a textured block that shows the other reference's text
    min_text_texture: float = 0.5
    min_text_preference: float = 0.8
    min_readback_energy: float = 150.0  # of a difference that is not the codec's own error

    # The stop rule.
    stop_evidence: float = 28.0  # of a match, to skip the quick stages
    logo_coverage: float = 0.06  # of a reference; other pictures may hold that at another scale
    stop_coverage: float = 0.7  # of the query, by a mismatch, to skip the thorough stages
    stop_explained_fraction: float = 0.4  # of a matching crop
    stop_occluded_fraction: float = 0.03  # of a matching crop, to skip the quick stages

    # The search by vectors.
    min_cosine: float = 0.6
    min_cosine_margin: float = 0.1  # over every other picture

    # The relations of `copies`.
    max_copy_failures: int = 3  # consecutive ones; most pictures of a library have no copy
    max_copy_anisotropy: float = 2.0  # the ratio of the shapes of two pictures with similar hashes
    corner_tolerance: float = 2.5  # pixels of the smaller picture, between equal frames' corners
    relative_corner_tolerance: float = 0.01  # more, as a fraction of its size
    min_contained_fraction: float = 0.97  # of a picture that is a part of another
    min_unpasted_fraction: float = 0.6  # of the overlap that matches, unless a region was pasted
    min_edited_fraction: float = 0.02  # of the detail that differs, in an edited part
    max_minor_change: float = 0.3  # of the detail that differs, if a small common area suffices
    min_overlap_fraction: float = 0.1  # that area, of the smaller picture
    max_logo_fraction: float = 0.25  # of a picture, in a logo or a letterhead
    max_changed_fraction: float = 0.5  # of the detail that differs, in related pictures
    min_blockiness_ratio: float = 1.025  # of a JPEG to its source
    min_blockiness_area: int = 128**2  # pixels, for that to be measurable

    def check(self, name: str, value: float) -> str | None:
        """Return why `value` violates the `min_…` or `max_…` field `name`, or None if it passes."""
        limit, is_minimum = getattr(self, name), name.startswith("min_")
        if value > limit if is_minimum else value < limit:
            return None
        text = f"{value:.3g}"
        text = f"{value:.7g}" if float(text) == limit else text  # do not round it to the limit
        return f"{name}: got {text}, expected {'above' if is_minimum else 'below'} {limit:g}"


DEFAULT_THRESHOLDS = Thresholds()
