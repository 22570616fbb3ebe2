"""Data association: the assignment of a frame's blobs to tracks."""

from collections.abc import Sequence

from cliste_cli.video.events.blobs import Blob
from cliste_cli.video.events.bounding_box import BoundingBox
from cliste_cli.video.events.tracks import ASSOCIATION_RADIUS, MIN_LOG_ODDS, FrameContext, Track


def associate_blobs(
    tracks: Sequence[Track], blobs: Sequence[Blob], context: FrameContext
) -> list[Track]:
    """Update `tracks` in place with the `blobs` of `context`, and return newly started tracks.

    Each track claims its best match. A blob is split among several confirmed, active claimants, and
    otherwise goes to the highest-ranked one. An unclaimed blob is merged into an assigned blob of
    which it is a fragment, or else starts a track. A track without a blob loses score.
    """
    claims: dict[Blob, dict[Track, float]] = {blob: {} for blob in blobs}
    for track in tracks:
        if matches := [*track.iter_matches(blobs, context)]:
            score, blob = max(matches)
            claims[blob][track] = score

    assignments: dict[Track, Blob] = {}
    for blob, claimants in claims.items():
        active_tracks = [
            track for track in claimants if track.is_confirmed and track.is_active(context.time)
        ]
        if len(active_tracks) > 1:
            assignments |= _split_blob(blob, active_tracks, context.time)
        elif claimants:
            ranks = {
                track: (track in active_tracks, track.is_confirmed, score)
                for track, score in claimants.items()
            }
            assignments[max(ranks, key=ranks.__getitem__)] = blob

    new_tracks = []
    for blob in (blob for blob in blobs if not claims[blob]):
        owners = (track for track, assigned in assignments.items() if _is_fragment(blob, assigned))
        if owner := next(owners, None):
            assignments[owner] = _merge_blobs(assignments[owner], blob)
        else:
            new_tracks.append(Track(blob, context))
    for track in tracks:
        if track in assignments:
            track.add_detection(assignments[track], context)
        else:
            track.update_score(MIN_LOG_ODDS, context)
    return new_tracks


def _split_blob(blob: Blob, tracks: Sequence[Track], time: float) -> dict[Track, Blob]:
    """Return a blob for each of `tracks`, whose objects have merged into `blob`.

    Each track's box for `time` is predicted and moved inside `blob`. The outermost edges are then
    extended to the edges of `blob`.
    """
    boxes = [track.predict_box(time).fit_inside(blob.box) for track in tracks]
    outermost_edges = [
        extremum(box[side] for box in boxes) for side, extremum in enumerate((min, min, max, max))
    ]
    parts = {}
    for track, box in zip(tracks, boxes, strict=True):
        edges = zip(box, outermost_edges, blob.box, strict=True)
        extended_box = BoundingBox(
            *(blob_edge if edge == outermost else edge for edge, outermost, blob_edge in edges)
        )
        last_blob = track.last_detection.blob
        parts[track] = last_blob._replace(
            box=extended_box, moving_fraction=min(blob.moving_fraction, last_blob.moving_fraction)
        )
    return parts


def _is_fragment(fragment: Blob, main_blob: Blob) -> bool:
    """Return whether `fragment` is plausibly a part of the same object as `main_blob`."""
    return (
        fragment.log_odds > 0
        and fragment.area <= 2 * main_blob.area
        and main_blob.box.compute_gap(fragment.box) <= ASSOCIATION_RADIUS
    )


def _merge_blobs(first: Blob, second: Blob) -> Blob:
    """Return the larger blob, with the union of both boxes and the sum of both areas."""
    larger = max(first, second, key=lambda blob: blob.area)
    return larger._replace(box=first.box.union(second.box), area=first.area + second.area)
