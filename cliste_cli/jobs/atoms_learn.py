"""The `atoms-learn` job: learns a dictionary of atoms from pictures."""

import logging
from pathlib import Path
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.atoms.dictionary import KEY_CELLS, AtomDictionary
from cliste_cli.atoms.learning import learn_dictionary
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.storage.group import open_group, write_group_metadata
from cliste_cli.formats.storage.header import to_attributes
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.staging import StagingArea, open_verified_group
from cliste_cli.formats.stores.atoms_store import (
    AtomsHeader,
    open_atoms_store,
    read_dictionary,
    write_dictionary,
)
from cliste_cli.jobs.results import JobResult

DEFAULT_DICTIONARY_SIZES = {"patch": 8, "scales": 3, "capacity": 32}
log = logging.getLogger(__name__)


def learn_atom_dictionary(
    pictures: PictureInput,
    out: AnyPath,
    *,
    patch: Annotated[int | None, ranges.PATCH_SIZE] = None,
    scales: Annotated[int | None, ranges.SCALE_COUNT] = None,
    capacity: Annotated[int | None, ranges.ATOM_COUNT] = None,
    material: Annotated[float, ranges.EXEMPLAR_MEGAPIXELS] = 32,
    start: AnyPath | None = None,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
) -> JobResult:
    """Learn a dictionary from `pictures`, write it to `out`, and return the job's result.

    Args:
        patch: The side of an atom in pixels, a multiple of 4.
        scales: The number of scales to learn from, each half the size of the last.
        capacity: The maximum number of atoms.
        material: The maximum size of the exemplars, in megapixels.
        start: A dictionary to continue from, which fixes `patch`, `scales` and `capacity`.
        seed: The seed of patch sampling.
    """
    requested_sizes = {"patch": patch, "scales": scales, "capacity": capacity}
    parent = open_atoms_store(start) if start else None
    sizes = {
        name: getattr(parent.header, name) if parent else size or DEFAULT_DICTIONARY_SIZES[name]
        for name, size in requested_sizes.items()
    }
    for name, size in requested_sizes.items():
        if size not in (None, sizes[name]):
            raise InputError(f"--from has --{name} {sizes[name]}, not {size}; leave --{name} out")
    if sizes["patch"] % KEY_CELLS:
        raise InputError(f"--patch {patch}: must be a multiple of {KEY_CELLS}")
    sources = reading.open_sources(pictures, should_rename_conflicts=True)
    options = {**sizes, "seed": seed, "material": float(material)}
    job_spec = JobSpec.from_inputs("atoms-learn", options, {"pictures": sources, "atoms": parent})
    dictionary = (
        read_dictionary(parent)
        if parent
        else AtomDictionary.create_empty(sizes["patch"], sizes["scales"], sizes["capacity"])
    )
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    with stage_store(output) as staging:
        if staging:
            # A run that failed on bad files leaves its dictionary staged, for `--skip-bad`.
            staged_group = open_verified_group(staging.path)
            if not staged_group or job_spec.has_recovered_inputs(staged_group.attrs["skipped"]):
                _learn_and_stage(staging, sources, dictionary, seed, round(material * 1e6))
            header = open_group(staging.path).parse_attributes(AtomsHeader)
            for name, cause in header.skipped.items():
                sources.input_errors.add(name, InputError(cause))
            sources.input_errors.raise_unless_skipped()
            publish_store(output, staging, header)
            log.info("learned %d atoms from %s", header.atoms, format_count(header.pictures))
            if header.exemplars:
                log.info(
                    "the dictionary holds real pixels of the pictures; --material 0 omits them"
                )
    return JobResult.from_store(output.path)


def _learn_and_stage(
    staging: StagingArea,
    sources: PictureSources,
    dictionary: AtomDictionary,
    seed: int,
    max_exemplar_pixels: int,
) -> None:
    """Update `dictionary` from `sources`, and replace the contents of `staging` with it."""
    staging.clear()
    pictures = track_progress(sources, len(sources), "picture")
    learn_dictionary(dictionary, pictures, seed, max_exemplar_pixels)
    if not dictionary.atom_count:
        raise InputError(
            f"{sources.names[0]}: no atom was found; "
            f"give pictures that are not flat, and larger than --patch {dictionary.patch_size}"
        )
    header = write_dictionary(staging.path, dictionary, sources.input_errors.messages)
    write_group_metadata(staging.path, to_attributes(header))
