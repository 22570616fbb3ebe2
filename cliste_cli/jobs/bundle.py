"""The `bundle` job: superposes several pictures in one set of hypervectors."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.bundle_store import write_bundle
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.formats.stores.latents_store import encode_records
from cliste_cli.jobs.results import JobResult
from cliste_cli.vsa.binding import EXACT_DIM, MAX_DIM
from cliste_cli.vsa.codes import PerceptDtype, PerceptDtypeName
lazy from cliste_cli.vsa.roles import RoleBinding

MAX_ROLES = 256
log = logging.getLogger(__name__)


def bundle_pictures(
    pictures: PictureInput,
    out: AnyPath,
    *,
    names: Sequence[str] | None = None,
    roles: Literal["orthogonal", "random"] = "orthogonal",
    dim: Annotated[int | None, ranges.VECTOR_DIMENSION] = None,
    dtype: PerceptDtypeName = "complex64",
    codec: AnyPath | None = None,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult:
    """Superpose `pictures` in a bundle store at `out`, and return its path.

    Each picture is bound to a role key, which is named by `names` or after the picture. `roles`
    selects orthogonal or random keys, drawn from `seed`, with `dim` components stored as `dtype`.
    `dim` defaults to 2,048 for each picture, up to 65,536.
    """
    encoding_codec, sources = open_codec(codec), reading.open_sources(pictures)
    names, picture_count = list(names or sources.names), len(sources)
    if picture_count > MAX_ROLES:
        raise InputError(
            f"a bundle takes at most {MAX_ROLES} pictures, got {picture_count}; use bind"
        )
    if not len(names) == len(set(names)) == picture_count:
        raise InputError(
            f"give --role {picture_count} times, a distinct name for each picture; got {names}"
        )
    dim = dim or min(MAX_DIM, EXACT_DIM * picture_count)
    role_binding = RoleBinding.from_seed(
        picture_count, dim, roles == "orthogonal", encoding_codec.sensitivity, seed
    )
    settings = {"role": names, "roles": roles, "dim": dim, "dtype": dtype, "seed": seed}
    job_spec = JobSpec.from_inputs(
        "bundle", settings, {"pictures": sources, "codec": encoding_codec}
    )
    output = OutputSpec(Path(out), job_spec, overwrite)
    with stage_store(output) as staging_area:
        if staging_area:
            records = list(encode_records(encoding_codec.load(device), sources))
            if sources.input_errors.messages:
                raise InputError(
                    "a bundle needs all its pictures; repair or leave out those named above"
                )
            staging_area.clear()
            records_by_role = dict(zip(names, records, strict=True))
            percept_dtype = PerceptDtype(dtype)
            header = write_bundle(
                staging_area.path, records_by_role, role_binding, percept_dtype, encoding_codec
            )
            publish_store(output, staging_area, header)
            log.info("bundled %s, at --dim %d", format_count(picture_count), dim)
    return JobResult(output.path)
