"""The `readback` job: decodes the pictures in a memory, a latents store or a bundle."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.name_patterns import match_name_patterns
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.destination import write_pictures
from cliste_cli.formats.media.input_types import AnyPath
from cliste_cli.formats.storage.output import OutputSpec
from cliste_cli.formats.storage.provenance import FileInput, JobInput, JobSpec
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.bundle_store import BundleHeader, BundleReader
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.formats.stores.encoded import describe_decoding_codecs
from cliste_cli.formats.stores.latents_store import LatentsHeader, LatentsReader
from cliste_cli.formats.stores.memory.percepts import ErasureOptions
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.formats.stores.pictures_store import PictureAnnotations
from cliste_cli.jobs.results import JobResult

log = logging.getLogger(__name__)


def read_back_pictures(
    memory: AnyPath,
    out: AnyPath,
    *,
    names: Sequence[str] | None = None,
    roles: Sequence[str] | None = None,
    codec: AnyPath | None = None,
    erase: Annotated[float, ranges.FRACTION] = 0.0,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    skip_bad: bool = False,
    shard: Shard | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult:
    """Decode the pictures of the store `memory` into `out`; return its path and the skipped names.

    `names`, or a bundle's `roles`, select pictures by name or glob; by default all are decoded.
    `codec` replaces the codecs that stored them. `erase` is the fraction of each percept's
    components to drop, chosen with `seed`. `skip_bad` leaves out corrupt pictures.
    """
    decoding_codec = open_codec(codec) if codec else None
    path, input_errors = Path(memory), InputErrorCollector(skip_bad)
    kind = open_store(path, MemoryHeader, LatentsHeader, BundleHeader).kind
    patterns = names if roles is None else roles
    if patterns is not None and not len(patterns):
        raise InputError(f"{path}: no name is given; leave the names out to read all pictures")
    if (roles and kind != BundleHeader.kind) or (erase and kind != MemoryHeader.kind):
        raise InputError(f"{path}: is a {kind} store; --role is for bundles, --erase for memories")
    with closing(
        _open_reader(path, kind, ErasureOptions(erase, seed), input_errors)
    ) as store_reader:
        selected_names = select_matching_names(store_reader.names, patterns, path)
        decoding_codecs = store_reader.select_decoding_codecs(decoding_codec, selected_names)
        output_shard = replace(shard, whole=store_reader.store.identity) if shard else None
        selected_names = (
            output_shard.select_items(selected_names) if output_shard else selected_names
        )
        settings = {"name": patterns, "erase": erase, "seed": seed}
        inputs: dict[str, JobInput] = {
            "memory": store_reader.store,
            "codec": decoding_codec or FileInput("", []),
        }
        job_spec = JobSpec.from_inputs("readback", settings, inputs, output_shard)
        decode_pictures = partial(
            store_reader.decode_pictures,
            codec=decoding_codec,
            device=device,
            on_corruption=input_errors.add_corrupt_entry,
        )
        annotations = PictureAnnotations(
            readers={
                encoder_name: decoder.name for encoder_name, decoder in decoding_codecs.items()
            }
        )
        output = OutputSpec(Path(out), job_spec, overwrite, skip_bad)
        write_pictures(
            output, selected_names, decode_pictures, input_errors, annotations, store_reader.names
        )
    picture_count = len(set(selected_names) - set(input_errors.messages))
    log.info(
        "read back %s%s", format_count(picture_count), describe_decoding_codecs(decoding_codecs)
    )
    return JobResult(output.path, input_errors.messages)


def _open_reader(
    path: Path, kind: str, erasure: ErasureOptions, input_errors: InputErrorCollector
) -> MemoryReader | LatentsReader | BundleReader:
    collector_if_skipping = input_errors if input_errors.skip_bad else None
    if kind == BundleHeader.kind:
        return BundleReader(path)
    if kind == LatentsHeader.kind:
        return LatentsReader(path, input_errors=collector_if_skipping)
    memory = MemoryReader(path, input_errors=collector_if_skipping)
    memory.erasure = erasure
    return memory


def select_matching_names(
    names: list[str], patterns: Sequence[str] | None, store_path: Path
) -> list[str]:
    """Return the `names` that match one of `patterns`, or all if there are no patterns.

    Raise an `InputError` that names `store_path` if a pattern, or the store, yields no picture.
    """
    selected_names = set() if patterns else set(names)
    pattern_list = [patterns] if isinstance(patterns, str) else patterns or ()
    for pattern, matched_names in match_name_patterns(names, pattern_list).items():
        if not matched_names:
            raise InputError(f"{store_path}: nothing is named {pattern}; info shows what it holds")
        selected_names |= matched_names
    if not selected_names:
        raise InputError(f"{store_path}: holds no pictures")
    return [name for name in names if name in selected_names]
