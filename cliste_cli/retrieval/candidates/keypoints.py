"""Hypotheses from matching keypoints, which find a copy in any pose."""

from collections.abc import Iterator, Sequence

from cliste_cli.picture import Mask
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints import hypotheses
from cliste_cli.retrieval.keypoints.hypotheses import AffineHypothesis, ScaleOctave


def propose_by_keypoints(
    index: SearchIndex,
    cue: Cue,
    octaves: Sequence[ScaleOctave],
    neighbour_count: int,
    region_mask: Mask | None = None,
    excluded_id: int = -1,
) -> Iterator[AffineHypothesis]:
    """Yield hypotheses for `cue`, the best supported first, from the `neighbour_count` nearest
    codes in `index` of each keypoint at `octaves`. `region_mask`, of any size, selects a part of
    the cue. Deleted pictures and `excluded_id` are left out."""
    excluded_mask = None if region_mask is None else ~region_mask
    matches = hypotheses.find_correspondences(index, cue, octaves, neighbour_count, excluded_mask)
    matches = matches[matches[:, hypotheses.COLUMN_PICTURE_ID] != excluded_id]
    for hypothesis in hypotheses.generate_hypotheses(matches):
        if hypothesis.picture_id not in index.deleted_ids:
            yield hypothesis
