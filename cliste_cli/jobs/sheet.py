"""The `sheet` job: draw a store, or pictures beside their results, into one image file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np

from cliste_cli import ranges
from cliste_cli.formats.media.input_types import AnyPath, PathInput, to_path_list
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.media.saving import require_output_format, save_picture
from cliste_cli.formats.sheets import atoms_evidence, pictures
from cliste_cli.formats.sheets.layout import SheetOptions
from cliste_cli.formats.sheets.registry import draw_store_sheet
from cliste_cli.formats.storage.output import OutputSpec, stage_file
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.store import is_store, open_store
from cliste_cli.formats.stores.kinds import open_typed_store
from cliste_cli.formats.stores.memory_reference import resolve_memory_path
from cliste_cli.formats.stores.pictures_store import PicturesHeader
from cliste_cli.jobs.results import JobResult
from cliste_cli.picture import Picture


def create_sheet(
    subject: AnyPath,
    out: AnyPath,
    *,
    results: PathInput = (),
    count: Annotated[int, ranges.POSITIVE] = 6,
    size: Annotated[int, ranges.PANEL_SIZE] = 256,
    memory: AnyPath | None = None,
    failures: bool = False,
    evidence: Iterable[bytes] | None = None,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult:
    """Draw a contact sheet of `subject` into the image file `out`, and return its path.

    Args:
        subject: A store of any kind but a bundle, or pictures.
        results: Pictures or memories to compare with the pictures in `subject`.
        count: The number of items to draw, from the first.
        size: The side of each panel, in pixels.
        memory: For a hits or copies store, the current path of the memory that was searched.
        failures: For a hits or study store, whether to draw only the cues that failed.
        evidence: The output lines of `complete --explain --json`, to outline on the pictures.
        reading: How picture files are listed and decoded.
        overwrite: Whether to replace an existing `out`.
        device: The torch device for decoding.
    """
    require_output_format(Path(out))
    subject_path, result_paths = Path(subject), to_path_list(results)
    outlines = None if evidence is None else atoms_evidence.parse_evidence_outlines(evidence)
    options = SheetOptions(count, size, Path(memory) if memory else None, failures, device)
    if (
        not result_paths
        and is_store(subject_path)
        and open_store(subject_path).kind != PicturesHeader.kind
    ):
        store = open_typed_store(subject_path)
        sheet = draw_store_sheet(store, options)
        input_paths = [subject_path]
        if "memory" in store.attrs:
            input_paths.append(options.memory_path or resolve_memory_path(store))
    else:
        sources = reading.open_sources(subject_path, should_hide_transparent=not result_paths)
        if outlines:
            sheet = atoms_evidence.draw_evidence_sheet(sources, outlines, options)
        elif result_paths:
            sheet = pictures.draw_comparison_sheet(sources, result_paths, options)
        else:
            first_pictures = sources.read_pictures(sources.items[:count])
            sheet = pictures.draw_contact_sheet(first_pictures, options)
        sources.input_errors.raise_unless_skipped()
        input_paths = [*sources.paths, *result_paths]
    job_spec = JobSpec("sheet", {}, {}, input_paths, input_directories=[subject_path])
    output = OutputSpec(Path(out), job_spec, overwrite)
    with stage_file(output) as staged_path:
        save_picture(Picture(staged_path.name, np.asarray(sheet)), staged_path)
    return JobResult(output.path)
