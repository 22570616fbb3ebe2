"""The API's `create` and `append`: `encode` and `bind` in one call."""

from pathlib import Path
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.guards import (
    check_replaceable,
    check_writable,
    is_missing_or_empty,
    open_existing_store,
)
from cliste_cli.formats.storage.locks import acquire_shared_lock
from cliste_cli.formats.storage.output import LATENTS_SUFFIX, OutputSpec, open_staging_area
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.memory.corruption import find_newest_codec, open_for_repair
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.encode import encode_to_latents
from cliste_cli.jobs.results import JobResult
from cliste_cli.vsa.codes import PerceptDtypeName


def create_memory(
    pictures: PictureInput,
    memory: AnyPath,
    *,
    append: bool = False,
    codec: AnyPath | None = None,
    dim: Annotated[int | None, ranges.VECTOR_DIMENSION] = None,
    dtype: PerceptDtypeName | None = None,
    quality: Annotated[int | None, ranges.QUALITY] = None,
    seed: Annotated[int | None, ranges.NON_NEGATIVE] = None,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult:
    """Store `pictures` in the memory at `memory`, and return its path and the skipped files.

    `codec`, `reading` and `device` are as for `encode`; `dim`, `dtype`, `quality` and `seed` are as
    for `bind_latents`. With `append`, they default to the memory's newest codec and its settings.
    """
    output = OutputSpec(path := Path(memory), JobSpec.from_inputs("remember", {}, {}))
    _check_output(path, append, overwrite)
    with open_staging_area(output, LATENTS_SUFFIX) as staging_area:
        with acquire_shared_lock(path):
            should_inherit_codec = append and not codec and not is_missing_or_empty(path)
            encoding_codec = (
                find_newest_codec(open_for_repair(path, output.job_spec))
                if should_inherit_codec
                else codec
            )
            latents_path = staging_area.path / "latents.zarr"
            encode_to_latents(
                pictures,
                latents_path,
                codec=encoding_codec,
                reading=reading,
                overwrite=True,
                device=device,
            )
        try:
            return bind_latents(
                latents_path,
                path,
                dim=dim,
                dtype=dtype,
                quality=quality,
                seed=seed,
                append=append,
                overwrite=overwrite,
            )
        except InputError:  # a rejected call cannot be resumed, so keep no latents
            staging_area.clear()
            raise


def _check_output(path: Path, append: bool, overwrite: bool) -> None:
    """Raise the errors about the output `path` that `bind` would raise only after encoding."""
    if append and overwrite:
        raise InputError("append excludes overwrite=True; create takes that")
    if not (is_missing_or_empty(path) or append or overwrite):
        raise InputError(f"{path}: exists; append adds to it, and overwrite=True replaces it")
    check_writable(path)
    if overwrite and (store := open_existing_store(path)):
        check_replaceable(store)
