"""The `encode` job: encodes pictures into a latents store."""

import logging
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.storage.collection_writer import CollectionWriter
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.codec_store import CodecHeader, StoredCodec, open_codec
from cliste_cli.formats.stores.latents_store import LAYOUT, LatentsHeader, encode_records
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.jobs.results import JobResult

log = logging.getLogger(__name__)


def encode_to_latents(
    pictures: PictureInput,
    out: AnyPath,
    *,
    codec: AnyPath | StoredCodec | None = None,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    shard: Shard | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult:
    """Encode `pictures` into a latents store at `out`, and return its path and the skipped files.

    `codec` is a codec store, or a memory whose newest codec is used; by default the built-in one.
    It runs on `device`. `shard` selects a part of the pictures, and `reading` controls decoding.
    """
    encoding_codec = codec if isinstance(codec, StoredCodec) else _open_encoding_codec(codec)
    sources = reading.open_sources(pictures, shard=shard)
    job_spec = JobSpec.from_inputs(
        "encode", {}, {"pictures": sources, "codec": encoding_codec}, sources.shard
    )
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    with stage_store(output) as staging_area:
        if staging_area:
            header = _write_latents(staging_area, sources, encoding_codec, device)
            publish_store(output, staging_area, header)
    return JobResult.from_store(output.path)


def _open_encoding_codec(path: AnyPath | None) -> StoredCodec:
    """Return the codec at `path`, or the newest one of the memory there, or the built-in one."""
    if path is None or open_store(Path(path), CodecHeader, MemoryHeader).kind == CodecHeader.kind:
        return open_codec(path)
    with MemoryReader(Path(path)) as memory:
        return memory.newest_codec


def _write_latents(
    staging_area: StagingArea, sources: PictureSources, codec: StoredCodec, device: str
) -> LatentsHeader:
    """Encode the `sources` that `staging_area` does not hold yet, and return the header."""
    collection_writer = CollectionWriter(staging_area.path, LAYOUT)
    staged_names = {entry.name for entry in collection_writer.entries}
    pending_sources = [source for source in sources.items if source.name not in staged_names]
    network = codec.load(device)
    records = encode_records(network, sources.read_pictures(pending_sources))
    collection_writer.extend(track_progress(records, len(pending_sources), "picture"))
    skipped = sources.input_errors.raise_unless_skipped()
    picture_count = len(collection_writer.entries)
    if not picture_count and not sources.shard:
        raise InputError("no picture could be read")
    codec.copy_into(staging_area.path)
    resume_note = f", {len(staged_names)} of them in an earlier run" if staged_names else ""
    log.info("encoded %s on %s%s", format_count(picture_count), network.device, resume_note)
    return collection_writer.build_header(LatentsHeader, codecs=[codec.name], skipped=skipped)
