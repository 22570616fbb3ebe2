"""The `complete` job: fills the holes in pictures, and reports the provenance of each fill."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np

from cliste_cli import ranges
from cliste_cli.atoms.blending import blend_source_into_hole
from cliste_cli.atoms.completion import Completer, FillMethod
from cliste_cli.atoms.pyramid import compute_bounding_box
from cliste_cli.atoms.relations import FillProvenance
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import Row, format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.destination import write_pictures
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.media.retouching.editable import EditablePicture, iter_editable_pictures
from cliste_cli.formats.media.retouching.writing import RetouchedPicture
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.storage.output import OutputSpec
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.atoms_store import open_atoms_store, read_dictionary
from cliste_cli.formats.stores.pictures_store import PictureAnnotations
from cliste_cli.jobs.results import JobResult
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Mask
lazy from cliste_cli.formats.library.source_retrieval import SourceRetriever

# A column of `--explain` → the field of `AtomRelation` that it shows.
RELATION_COLUMNS = {
    "atom": "atom",
    "offsets": "offsets",
    "atoms": "contexts",
    "support": "support",
    "confidence": "confidence",
    "score": "score",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CompletionResult(JobResult):
    """The result of `complete_pictures`."""

    recalled: dict[str, str]  # a picture's name → the name of the memory's picture that filled it
    evidence: Iterable[Row]  # provenance rows, computed lazily; empty unless `explain` was set


def complete_pictures(
    pictures: PictureInput,
    out: AnyPath,
    *,
    mask: PictureInput | None = None,
    dilate: Annotated[int, ranges.DILATION] = 0,
    fill: FillMethod = "auto",
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    atoms: AnyPath | None = None,
    memory: AnyPath | None = None,
    context: Annotated[int, ranges.CONTEXT_SIZE] = 2,
    explain: bool = False,
    keep_format: bool = False,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    shard: Shard | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> CompletionResult:
    """Fill the holes in `pictures`, write them to `out`, and return a `CompletionResult`.

    Args:
        mask: White marks the hole. Without a mask, the hole is the pixels whose alpha is 0.
        dilate: Pixels by which to widen the hole on every side.
        fill: "texture", "smooth", or "auto" for texture only in the thick parts of a hole.
        seed: The seed of texture synthesis.
        atoms: A dictionary from `atoms-learn` to fill with.
        memory: A memory to search for the undamaged picture, which is decoded on `device`.
        context: The number of neighbours that a relation may read: 0, 1 or 2.
        explain: Whether to return a provenance row for each filled square.
        keep_format: Whether files in an output directory keep their format, instead of PNG.
    """
    atoms_store = open_atoms_store(atoms) if atoms else None
    sources = reading.open_sources(pictures, should_hide_transparent=True, shard=shard)
    masks = None if mask is None else MaskSet(mask, sources)
    dictionary = read_dictionary(atoms_store) if atoms_store else None
    completer = Completer(dictionary, context, fill=fill, seed=seed)
    filler = HoleFiller(sources, completer, masks, dilate, keep_format)
    if memory:
        filler.source_retriever = SourceRetriever(Path(memory), device)
    job_spec = JobSpec.from_inputs(
        "complete",
        {"context": context, "dilate": dilate, "fill": fill, "seed": seed},
        {
            "pictures": sources,
            "atoms": atoms_store,
            "mask": masks.sources if masks else None,
            "memory": filler.source_retriever.memory if filler.source_retriever else None,
        },
        sources.shard,
    )
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    write_pictures(
        output,
        sources.names,
        filler.iter_completed_pictures,
        sources.input_errors,
        PictureAnnotations(recalled=filler.source_names),
        sources.unsharded_names,
        keep_format,
    )
    if filler.completed_count:
        memory_suffix = f", {len(filler.source_names)} from the memory" if memory else ""
        log.info("completed %s%s", format_count(filler.completed_count), memory_suffix)
    evidence = filler.iter_evidence_rows() if explain else ()
    return CompletionResult(
        output.path, sources.input_errors.messages, recalled=filler.source_names, evidence=evidence
    )


type PictureWithHole = tuple[EditablePicture, Mask]  # the mask marks what is still unfilled
# `dataclass` evaluates field annotations, which would import the search and numba even without a
# memory. A `type` alias is evaluated lazily.
type OptionalSourceRetriever = SourceRetriever | None


@dataclass
class HoleFiller:
    """Fills each picture's hole from a verified match in a memory, and the rest by `completer`."""

    sources: PictureSources
    completer: Completer
    masks: MaskSet | None = None  # if None, the hole is the fully transparent pixels
    dilation_radius: int = 0  # pixels
    should_keep_format: bool = False
    source_retriever: OptionalSourceRetriever = None
    source_names: dict[str, str] = field(default_factory=dict)  # a picture's name → its match's
    completed_count: int = 0

    def iter_completed_pictures(self, names: Sequence[str]) -> Iterator[RetouchedPicture]:
        """Yield the pictures `names` with their holes filled, recording any bad files."""
        if self.source_retriever:
            # An earlier run has staged the other pictures, but `source_names` must list them too.
            pending_names = set(names)
            staged_names = [name for name in self.sources.names if name not in pending_names]
            for picture_with_hole in self._iter_pictures_with_holes(staged_names):
                self._fill_from_memory(picture_with_hole)
        partly_filled = map(self._fill_from_memory, self._iter_pictures_with_holes(names))
        for picture in map_parallel(
            self._fill_remainder, partly_filled, lambda picture_with_hole: picture_with_hole[0].area
        ):
            self.completed_count += 1
            yield picture

    def iter_evidence_rows(self) -> Iterator[Row]:
        """Yield a row for each picture that the memory filled, and for each other filled square."""
        pictures_with_holes = self._iter_pictures_with_holes(self.sources.names)
        for picture, hole in map(self._fill_from_memory, pictures_with_holes):
            if picture.name in self.source_names:
                yield _build_evidence_row(picture.name, self.source_names[picture.name], None)
            if hole.any():
                for provenance in self.completer.iter_provenance(picture, hole):
                    yield _build_evidence_row(picture.name, None, provenance)

    def _iter_pictures_with_holes(self, names: Sequence[str]) -> Iterator[PictureWithHole]:
        for picture in iter_editable_pictures(self.sources, names):
            picture.should_blend_alpha = self.masks is not None
            try:
                yield picture, self._compute_hole_mask(picture)
            except InputError as error:
                self.sources.input_errors.add(picture.name, error)

    def _compute_hole_mask(self, picture: EditablePicture) -> Mask:
        """Return the dilated hole. Raises InputError if no pixel, or every pixel, is hidden."""
        hole = (
            self.masks.read_mask(picture.name, picture.shape)
            if self.masks
            else picture.compute_transparent_mask()
        )
        if hole is None:
            cause = "nothing is hidden; give it transparent pixels, or a --mask"
            raise InputError(f"{picture.name}: {cause}")
        if self.dilation_radius:
            kernel = np.ones((2 * self.dilation_radius + 1,) * 2, np.uint8)
            box = compute_bounding_box(hole).expand(self.dilation_radius).clip_to_shape(hole.shape)
            hole[box.slices] = cv2.dilate(hole[box.slices].astype(np.uint8), kernel)
        if hole.all():
            remedy = "; lower --dilate" if self.dilation_radius else ""
            raise InputError(f"{picture.name}: every pixel is hidden{remedy}")
        return hole

    def _fill_from_memory(self, picture_with_hole: PictureWithHole) -> PictureWithHole:
        """Fill what a match in the memory covers, and return the picture and remaining hole."""
        if not self.source_retriever:
            return picture_with_hole
        editable, hole = picture_with_hole
        picture = editable.to_picture(should_ignore_profile=True).hide(hole)
        source = self.source_retriever.retrieve_source(picture)
        if (
            source is None
            or picture.hidden is None
            or not (covered_mask := hole & source.coverage_mask).any()
        ):
            return picture_with_hole
        if picture.name not in self.source_names:
            log.info("%s: filled from %s in the memory", picture.name, source.name)
        self.source_names[picture.name] = source.name
        pixels = blend_source_into_hole(
            picture.pixels, picture.hidden, source.pixels, source.coverage_mask
        )
        editable.write(np.s_[:, :], covered_mask, pixels[covered_mask].astype(np.float32))
        return editable, hole & ~covered_mask

    def _fill_remainder(self, picture_with_hole: PictureWithHole) -> RetouchedPicture:
        picture, hole = picture_with_hole
        if hole.any():
            self.completer.fill_in_place(picture, hole)
        return RetouchedPicture(picture, self.should_keep_format)


def _build_evidence_row(
    picture_name: str, source_name: str | None, provenance: FillProvenance | None
) -> Row:
    """Return the `--explain` row of `provenance`, or of a fill from the memory's `source_name`."""
    relation = provenance and provenance.relation
    source_position = provenance and provenance.source_position
    return {
        "picture": picture_name,
        **{column: getattr(provenance, column, None) for column in ("x", "y", "size")},
        **{
            column: getattr(relation, field_name, None)
            for column, field_name in RELATION_COLUMNS.items()
        },
        "source": source_name,
        "fill": provenance.fill_method if provenance else "memory",
        **dict(zip(("from_x", "from_y"), source_position or (None, None), strict=True)),
        "from_picture": provenance and provenance.exemplar_name,
    }
