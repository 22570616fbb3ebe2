"""The `synth` jobs: seeded pictures, videos and cues, some derived from the user's pictures.

Each returns a `JobResult` with the path `out`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.media.destination import write_pictures
from cliste_cli.formats.media.fonts import TEXT_FONT_PATHS
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.output import OutputSpec
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.pictures_store import PictureAnnotations
from cliste_cli.jobs.results import JobResult
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Picture, Pixels
from cliste_cli.retrieval.hits import Hit
from cliste_cli.synth.cues import Damage, generate_cropped_cue, generate_edited_cue
from cliste_cli.synth.edits import EDITS, compress_as_jpeg, generate_background
from cliste_cli.synth.plain import generate_flat_picture, simulate_underexposure
from cliste_cli.synth.room import Room
from cliste_cli.synth.text import generate_text_page
from cliste_cli.synth.worlds import FaceWorld
lazy from cliste_cli.formats.media.video.writer import write_frames
lazy from cliste_cli.retrieval.cue import MIN_CUE_SIDE

# Makes an unnamed picture from a random generator and, if the job has any, an input picture.
type PictureGenerator = Callable[[np.random.Generator, Pixels | None], Picture]


def synthesise_plain_pictures(
    out: AnyPath,
    *,
    count: Annotated[int, ranges.POSITIVE] = 20,
    size: Annotated[int, ranges.PICTURE_SIZE] = 256,
    darken: PictureInput | None = None,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    overwrite: bool = False,
) -> JobResult:
    """Write `count` squares of flat shapes and gradients, `size` pixels wide, to `out`.

    With `darken`, write underexposed copies of random ones of those pictures instead.
    """

    def generate_picture(rng: np.random.Generator, source: Pixels | None) -> Picture:
        if source is None:
            return Picture("", generate_flat_picture(size, rng))
        return Picture("", simulate_underexposure(source, rng))

    stem, options = "flat" if darken is None else "dark", {"size": size}
    return _write_series(out, stem, generate_picture, darken, count, seed, options, overwrite)


def synthesise_text_pages(
    out: AnyPath,
    *,
    count: Annotated[int, ranges.POSITIVE] = 20,
    size: Annotated[int, ranges.PICTURE_SIZE] = 256,
    over: PictureInput | None = None,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    overwrite: bool = False,
) -> JobResult:
    """Write `count` square pages of random text, `size` pixels wide, to `out`.

    With `over`, draw the text over random ones of those pictures instead.
    """

    def generate_picture(rng: np.random.Generator, background: Pixels | None) -> Picture:
        return Picture("", generate_text_page(size, TEXT_FONT_PATHS, rng, background))

    stem, options = "text" if over is None else "caption", {"size": size}
    return _write_series(out, stem, generate_picture, over, count, seed, options, overwrite)


def synthesise_world_scenes(
    out: AnyPath,
    *,
    world: Literal["A", "B"] = "A",
    count: Annotated[int, ranges.POSITIVE] = 60,
    hide: Literal["nothing", "mouth", "half"] = "nothing",
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    overwrite: bool = False,
) -> JobResult:
    """Write `count` face scenes to `out`. `hide` masks the mouth or the lower half of each.

    If `world` is "A", a face smiles if its eyes are equal. If it is "B", it smiles if they differ.
    """

    def generate_picture(rng: np.random.Generator, _: object) -> Picture:
        scene = FaceWorld(should_smile_if_eyes_match=world == "A").generate_scene(rng)
        picture = Picture("", scene.pixels)
        if hide == "nothing":
            return picture
        return picture.hide(scene.mouth_mask if hide == "mouth" else scene.lower_half_mask)

    options = {"world": world, "hide": hide}
    return _write_series(out, "scene", generate_picture, None, count, seed, options, overwrite)


def synthesise_room_video(out: AnyPath, room: Room, *, overwrite: bool = False) -> JobResult:
    """Write the frames of `room` to `out`, as pictures or as a video file."""
    output = OutputSpec(Path(out), JobSpec.from_inputs("synth room", asdict(room), {}), overwrite)
    write_frames(output, room.frames, room.render_frame)
    return JobResult(output.path)


def _write_series(
    output_path: AnyPath,
    stem: str,
    generate_picture: PictureGenerator,
    pictures: PictureInput | None,
    count: int,
    seed: int,
    options: Mapping[str, Any],
    overwrite: bool,
) -> JobResult:
    """Write `count` pictures named STEM-00000.png and so on, each seeded by its own index."""
    sources = None if pictures is None else DEFAULT_PICTURE_OPTIONS.open_sources(pictures)
    indices_by_name = {f"{stem}-{index:05d}.png": index for index in range(count)}

    def iter_pictures(names: list[str]) -> Iterator[Picture]:
        for name in names:
            rng = np.random.default_rng([seed, indices_by_name[name]])
            if sources is None:
                yield replace(generate_picture(rng, None), name=name)
                continue
            for source in sources.read_pictures([sources.items[rng.integers(len(sources))]]):
                yield replace(generate_picture(rng, source.pixels), name=name)

    settings = {"count": count, "seed": seed, **options}
    job_spec = JobSpec.from_inputs(f"synth {stem}", settings, {"pictures": sources})
    output = OutputSpec(Path(output_path), job_spec, overwrite)
    input_errors = sources.input_errors if sources else None
    write_pictures(output, list(indices_by_name), iter_pictures, input_errors)
    return JobResult(output.path)


def synthesise_cues(
    pictures: PictureInput,
    out: AnyPath,
    damage: Damage,
    *,
    edits: Sequence[str] = (),
    count: Annotated[int, ranges.POSITIVE] = 20,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
) -> JobResult:
    """Write `count` crops of `pictures` with `damage` to `out`, with their ground truth.

    The cues are named cue-00000.png and so on. Pictures that are too small are skipped.
    With `edits`, the cues are whole edited copies instead, and cycle through the edits. Each edit
    is a name, several names joined by "+", or "all". Of `damage`, only `jpeg` then applies.
    """
    edit_chains = [edit_chain for edit in edits for edit_chain in _expand_edit(edit)]
    sources = reading.open_sources(pictures)
    settings = {"count": count, "seed": seed, **asdict(damage), "edits": edit_chains}
    job_spec = JobSpec.from_inputs("synth cues", settings, {"pictures": sources})
    min_side = MIN_CUE_SIDE if edit_chains else damage.size
    eligible = [source for source in sources.items if min(source.size) >= min_side]
    if not eligible:
        best_side = max((min(source.size) for source in sources.items), default=0)
        raise InputError(
            f"no picture is {min_side} px on each side: the longest shorter side is {best_side} px"
            + ("" if edit_chains else "; lower --size")
        )
    cue_indices_by_source: dict[str, list[int]] = {}
    source_indices = np.random.default_rng(seed).integers(len(eligible), size=count)
    for cue_index, source_index in enumerate(source_indices):
        cue_indices_by_source.setdefault(eligible[source_index].name, []).append(cue_index)

    def generate_cue(task: tuple[Picture, int]) -> tuple[Picture, Hit]:
        source, cue_index = task
        rng = np.random.default_rng([seed, cue_index, 1])
        if not edit_chains:
            return generate_cropped_cue(source, f"cue-{cue_index:05d}.png", damage, rng)
        edit_chain = edit_chains[cue_index % len(edit_chains)]
        name, background = f"cue-{cue_index:05d}-{edit_chain}.png", generate_background(rng)
        cue, truth = generate_edited_cue(source, name, edit_chain.split("+"), background, rng)
        if damage.jpeg is not None:
            cue = Picture(name, compress_as_jpeg(cue.pixels, damage.jpeg))
        return cue, truth

    selected = [source for source in eligible if source.name in cue_indices_by_source]
    decoded = sources.read_pictures(selected)
    tasks = ((source, index) for source in decoded for index in cue_indices_by_source[source.name])
    cues, truths = {}, {}
    for cue, truth in map_parallel(
        generate_cue, tasks, lambda task: task[0].area, is_cheap=lambda _: not edit_chains
    ):
        cues[cue.name], truths[cue.name] = cue, truth
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    annotations = PictureAnnotations(truth=dict(sorted(truths.items())))
    write_pictures(
        output,
        sorted(cues),
        lambda names: map(cues.__getitem__, names),
        sources.input_errors,
        annotations,
    )
    return JobResult(output.path, sources.input_errors.messages)


def _expand_edit(edit: str) -> list[str]:
    """Validate one value of --edit, and return the chains of edit names that it stands for."""
    if edit == "all":
        return list(EDITS)
    if not set(edit.split("+")) <= set(EDITS):
        raise InputError(f"--edit {edit}: expected all, or any of {', '.join(EDITS)}, joined by +")
    return [edit]
