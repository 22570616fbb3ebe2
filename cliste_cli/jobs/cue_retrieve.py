"""The `cue-retrieve` job: an answer for each cue, from a memory's index or from its vectors."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.ground_truth import read_ground_truth
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.normalisation import downscale_picture
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores import hits_store
from cliste_cli.formats.stores.codec_store import StoredCodec, open_codec
from cliste_cli.formats.stores.encoded import describe_decoding_codecs
from cliste_cli.formats.stores.hits_store import HitsHeader
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.source_files import compute_downscale_factor, resolve_original
from cliste_cli.formats.stores.memory_reference import compute_relative_memory_path
from cliste_cli.parallel import iter_batches, map_parallel
from cliste_cli.picture import Picture
from cliste_cli.retrieval.cue import MIN_CUE_SIDE, fill_hidden_pixels, get_hidden_mask
from cliste_cli.retrieval.hits import Answer, Hit, Verdict
from cliste_cli.retrieval.pipeline import SearchOptions, retrieve_cue
lazy from cliste_cli.retrieval import vectors

BATCH_PIXEL_COUNT = 150_000  # of the cues that one thread takes at a time
VECTOR_SEARCH_BATCH_SIZE = 128  # cues whose features are held during one pass over the percepts
MIN_DOWNSCALED_CUE_SIDE = 48  # pixels; a cue that is downscaled further fits anywhere
log = logging.getLogger(__name__)


def search_memory(
    cues: PictureInput,
    memory: AnyPath,
    out: AnyPath | None = None,
    *,
    mask: PictureInput | None = None,
    top: Annotated[int, ranges.HIT_COUNT] = 1,
    every: bool = False,
    by: Literal["pixels", "vectors"] = "pixels",
    max_scale: Annotated[float | None, ranges.POSITIVE] = None,
    explain: bool = False,
    codec: AnyPath | None = None,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    shard: Shard | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Iterator[Answer]:
    """Return an answer for each of `cues`, from the pictures in `memory`.

    Answers are in the order of `cues`, and are also written to the hits store `out`, if given. Each
    lists either the `top` best pictures or, with `every`, all matches. White pixels of `mask` are
    ignored. A copy that was resized by a factor above `max_scale` does not match. With `explain`,
    an answer's `candidates` gives the reason for each rejection. `by="vectors"` compares latents
    instead of pixels, and encodes the cues with `codec` on `device`.
    """
    options = SearchOptions(top, every, max_scale, explain)
    if every and top > 1:
        raise InputError(f"--all excludes --top; got --top {top}")
    if (every or explain) and by == "vectors":
        raise InputError(f"{'--all' if every else '--explain'} needs --by pixels; got --by vectors")
    if explain and out is not None:
        raise InputError(f"--explain excludes -o, since a store holds no reasons; got -o {out}")
    sources = reading.open_sources(cues, should_hide_transparent=True, shard=shard)
    masks = None if mask is None else MaskSet(mask, sources)
    cue_codec = open_codec(codec) if codec else None
    reader, errors = MemoryReader(Path(memory)), sources.input_errors
    masked_cues = masks.apply(sources, errors) if masks else sources
    pictures = filter_usable_cues(track_progress(masked_cues, len(sources), "cue"), errors)
    if by == "vectors":
        codec_note = describe_decoding_codecs(reader.select_decoding_codecs(cue_codec))
        results = search_by_vectors(reader, pictures, top, cue_codec, device)
    else:
        codec_note = ""
        results = search_by_pixels(reader, pictures, options)
    if out is None:
        return _log_summary((answer for _, answer in results), errors, codec_note)
    job_spec = JobSpec.from_inputs(
        "cue-retrieve",
        {"top": top, "all": every, "by": by, "max_scale": max_scale},
        {
            "cues": sources,
            "memory": reader,
            "mask": masks.sources if masks else None,
            "codec": cue_codec,
        },
        sources.shard,
    )
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    with reader, stage_store(output) as staging:
        if staging:
            staging.clear()
            truths = read_ground_truth(sources.input_paths)
            writer = hits_store.write_hits(staging.path, results)
            names = (entry.name for entry in writer.entries)
            header = writer.build_header(
                HitsHeader,
                memory=compute_relative_memory_path(reader.store.path, output.path),
                truth={name: truths[name] for name in names if name in truths},
                skipped=errors.raise_unless_skipped(),
            )
            publish_store(output, staging, header)
    return _log_summary(hits_store.read_answers(open_store(output.path)), errors, codec_note)


def _log_summary(
    answers: Iterable[Answer], errors: InputErrorCollector, codec_note: str
) -> Iterator[Answer]:
    """Yield `answers`; then raise any `errors`, or log how many cues matched."""
    counts: Counter[str] = Counter()
    for answer in answers:
        counts[answer.verdict] += 1
        yield answer
    errors.raise_unless_skipped()
    total, ambiguous_count = format_count(counts.total(), "cue"), counts[Verdict.ambiguous]
    ambiguous_note = f", {ambiguous_count} ambiguous" if ambiguous_count else ""
    log.info("%d of %s matched%s%s", counts[Verdict.match], total, ambiguous_note, codec_note)


def filter_usable_cues(
    cues: Iterable[Picture], input_errors: InputErrorCollector
) -> Iterator[Picture]:
    """Yield the `cues` that are large enough and not all hidden. Add others to `input_errors`."""
    for cue in cues:
        height, width = cue.pixels.shape[:2]
        if min(height, width) < MIN_CUE_SIDE:
            cause = f"{width}×{height} is too small for a cue; give 48 px a side or more"
        elif cue.hidden is not None and cue.hidden.all():
            cause = "every pixel is hidden; a cue needs visible ones"
        else:
            yield cue
            continue
        input_errors.add(cue.name, InputError(f"{cue.name}: {cause}"))


def search_by_pixels(
    memory: MemoryReader, cues: Iterable[Picture], options: SearchOptions
) -> Iterator[tuple[Picture, Answer]]:
    """Yield each of `cues` in order, with its answer from the index of `memory` under `options`."""
    index = memory.index

    def search_batch(batch: list[Picture]) -> list[tuple[Picture, Answer]]:
        return [(cue, retrieve_cue(index, cue, options)) for cue in batch]

    batches = iter_batches(cues, lambda cue: cue.area, BATCH_PIXEL_COUNT)
    for results in map_parallel(search_batch, batches, lambda batch: sum(c.area for c in batch)):
        yield from results


def search_by_vectors(
    memory: MemoryReader,
    cues: Iterable[Picture],
    top_k: int = 1,
    codec: StoredCodec | None = None,
    device: str = "auto",
) -> Iterator[tuple[Picture, Answer]]:
    """Yield each of `cues` with the `top_k` pictures of `memory` whose latents are nearest.

    A cue is encoded on `device` by the codec of each percept that it meets, or by `codec`.
    """
    encoders = {
        codec_name: stored_codec.load(device).build_cue_encoder(codec_name)
        for codec_name, stored_codec in memory.select_decoding_codecs(codec).items()
    }
    groups: dict[tuple[str, int], list[str]] = defaultdict(list)  # by codec and downscale factor
    for segment in memory.segments:
        for entry in segment.entries:
            key = memory.get_codec_name(segment), compute_downscale_factor(entry)
            groups[key].append(entry.name)
    entries, cue_iterator = {entry.name: entry for entry in memory.entries}, iter(cues)

    def scale_to_original(hit: Hit) -> Hit:
        entry = entries[hit.name]
        original = resolve_original(entry.origin, entry.height, entry.width)
        return hit.to_original_coordinates(original, (entry.width, entry.height))

    while batch := list(islice(cue_iterator, VECTOR_SEARCH_BATCH_SIZE)):
        hits_by_cue: list[list[Hit]] = [[] for _ in batch]
        for (codec_name, factor), names in groups.items():
            queries = [
                (cue_index, query)
                for cue_index, cue in enumerate(batch)
                for query in _list_scaled_cues(cue, factor)
            ]
            features = [vectors.encode_cue(encoders[codec_name], query) for _, query in queries]
            stored_latents = (
                vectors.PictureLatents(
                    stored.entry.name, stored.entry.height, stored.entry.width, stored.latents
                )
                for stored in memory.iter_latents(names)
            )
            rankings = vectors.rank_pictures(features, stored_latents, top_k + 1)
            for (cue_index, _), hits in zip(queries, rankings, strict=True):
                hits_by_cue[cue_index] += hits
        for cue, hits in zip(batch, hits_by_cue, strict=True):
            answer = vectors.make_answer(cue.name, hits, top_k)
            yield cue, replace(answer, hits=list(map(scale_to_original, answer.hits)))


def _list_scaled_cues(cue: Picture, factor: int) -> list[Picture]:
    """Return `cue`, and `cue` downscaled by `factor`: it may have been cut from a downscaled
    picture's readback, or from its original."""
    if factor == 1 or min(cue.pixels.shape[:2]) < MIN_DOWNSCALED_CUE_SIDE * factor:
        return [cue]
    # Downscaling hides every pixel that touches a hole, so scattered holes are filled first.
    pixels, unknown_mask = fill_hidden_pixels(cue.pixels, get_hidden_mask(cue))
    downscaled = downscale_picture(Picture(cue.name, pixels).hide(unknown_mask), factor)
    return [cue] if get_hidden_mask(downscaled).all() else [cue, downscaled]
