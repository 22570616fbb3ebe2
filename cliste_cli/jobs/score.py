"""The `score` job: compares pictures with their originals, or hits with their ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.media.ground_truth import read_ground_truth
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.media.pairing import open_results, pair_names, read_pairs
from cliste_cli.formats.storage.collection import open_segments
from cliste_cli.formats.storage.store import is_store, open_store
from cliste_cli.formats.stores.hits_store import HitsHeader, read_answers
from cliste_cli.metrics import compute_mse, compute_psnr, compute_ssim
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Picture
from cliste_cli.retrieval.evaluation import RetrievalMetrics, evaluate_answers

MEAN_ROW_NAME = "(mean)"


@dataclass(frozen=True)
class PictureScore:
    """The similarity of a picture to its original."""

    name: str
    mse: float  # on RGB in 0..1
    psnr: float  # decibels
    ssim: float


def score_pictures(
    originals: PictureInput,
    results: PictureInput,
    *,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    device: str = "auto",
) -> Iterator[PictureScore]:
    """Yield the score of each of `results` against the same name in `originals`, then the means.

    `results` may be a memory or a latents store, which is decoded on `device`. A picture that is in
    only one of the sets counts as a bad file.
    """
    sources = reading.open_sources(originals)
    result_names, read_results = open_results(results, sources, device)
    pairs, input_errors = pair_names(sources.names, result_names), sources.input_errors
    if not pairs:
        results_label = results if isinstance(results, str | PathLike) else "the results"
        raise InputError(
            f"{results_label}: no picture is named like {sources.names[0]} or the others"
        )
    for name in sorted(set(sources.names) - set(pairs.values()) | set(result_names) - set(pairs)):
        input_errors.add(name, InputError(f"{name}: has no partner in the other set"))
    scores = map_parallel(
        _score_pair, read_pairs(sources, read_results, pairs), lambda pair: 2 * pair[0].area
    )
    metric_rows = []
    for score in track_progress(scores, len(pairs), "picture"):
        metric_rows.append((score.mse, score.psnr, score.ssim))
        yield score
    input_errors.raise_unless_skipped()
    if metric_rows:
        yield PictureScore(MEAN_ROW_NAME, *map(fmean, zip(*metric_rows, strict=True)))


def _score_pair(pair: tuple[Picture, Picture]) -> PictureScore:
    original, result = pair
    error = compute_mse(original.pixels, result.pixels)
    return PictureScore(
        original.name, error, compute_psnr(error), compute_ssim(original.pixels, result.pixels)
    )


def is_hits_store(path: Path) -> bool:
    """Return whether `path` is a store that `cue-retrieve -o` wrote."""
    return is_store(path) and open_store(path).kind == HitsHeader.kind


def score_hits(hits: AnyPath, cues: AnyPath | None = None) -> RetrievalMetrics:
    """Return the accuracy of the store `hits`, by its own ground truth or that of `cues`."""
    store = open_store(Path(hits), HitsHeader)
    answers, ground_truth = read_answers(store), read_ground_truth([Path(cues or hits)])
    if not answers or any(answer.cue not in ground_truth for answer in answers):
        raise InputError(f"{hits}: a cue has no truth; give the output of synth cues as well")
    entries = (entry for segment in open_segments(store) for entry in segment.entries)
    cue_sizes = {entry.name: (entry.width, entry.height) for entry in entries}
    return evaluate_answers(answers, ground_truth, cue_sizes)
