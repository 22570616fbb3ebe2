"""The sheet of a hits store: a row for each cue, with its ground truth if known and its hits."""

from itertools import islice

import numpy as np
from PIL import Image, ImageDraw

from cliste_cli.formats.sheets.layout import (
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    make_text_panel,
    render_picture,
)
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.hits_store import HitsHeader, read_answers, read_cues
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.source_files import resolve_original
from cliste_cli.formats.stores.memory_reference import open_referenced_memory
from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Points
from cliste_cli.retrieval.hits import Answer, Hit, Verdict

MAX_HITS_PER_CUE = 3
VERDICT_COLOURS = {Verdict.match: "#00e040", Verdict.ambiguous: "#ffb000", Verdict.none: "#ff3030"}
GROUND_TRUTH_COLOUR = "#20a0ff"


def draw_sheet(store: Store[HitsHeader], options: SheetOptions) -> Image.Image:
    """Return a sheet of the first `options.item_count` cues in `store`.

    With `options.is_failures_only`, only failed cues count: those whose first hit is not the true
    source, or, where the truth is unknown, whose verdict is not a match.
    """
    ground_truth = store.header.truth or {}

    def is_failure(answer: Answer) -> bool:
        if answer.cue not in ground_truth:
            return answer.verdict is not Verdict.match
        return not answer.hits or answer.hits[0].name != ground_truth[answer.cue].name

    eligible = (
        (cue, answer)
        for cue, answer in zip(read_cues(store), read_answers(store), strict=True)
        if not options.is_failures_only or is_failure(answer)
    )
    selected = list(islice(eligible, options.item_count))
    if not selected:
        return draw_grid([[make_text_panel("no cue failed")]])
    with open_referenced_memory(store, options.memory_path) as memory:
        rows = [
            _make_row(memory, cue, answer, ground_truth.get(cue.name), options)
            for cue, answer in selected
        ]
        return draw_grid(rows)


def _make_row(
    memory: MemoryReader, cue: Picture, answer: Answer, truth: Hit | None, options: SheetOptions
) -> list[Panel]:
    """Return panels for `cue`, its `truth` and its hits, with the matched areas outlined."""
    annotated_hits = [(truth, GROUND_TRUTH_COLOUR, "truth")] if truth else []
    for hit in answer.hits[:MAX_HITS_PER_CUE]:
        label = f"changed {hit.changed:.0%}" if hit.match and hit.changed else f"{hit.score:.2f}"
        annotated_hits.append((hit, VERDICT_COLOURS[answer.get_hit_verdict(hit)], label))
    names = {hit.name for hit, _, _ in annotated_hits}.intersection(memory.names)
    images = {
        picture.name: render_picture(picture)
        for picture in memory.decode_pictures(names, None, options.device)
    }
    entries = {entry.name: entry for entry in memory.entries if entry.name in names}
    cue_size = cue.pixels.shape[1], cue.pixels.shape[0]
    hit_panels, cue_outlines = [], []
    for hit, colour, label in annotated_hits:
        if hit.name not in images:
            hit_panels.append(make_text_panel(f"{hit.name}: not in the memory", options.panel_size))
            continue
        image = images[hit.name]
        # Hits are in the original's pixels, but the memory may hold a downscaled picture.
        original = resolve_original(entries[hit.name].origin, image.height, image.width)
        cue_polygon = hit.compute_matched_polygon(cue_size, original[:2])
        original_polygon = (
            geometry.transform_points(hit.compute_cue_to_picture(cue_size), cue_polygon)
            if len(cue_polygon)
            else cue_polygon
        )
        stored_polygon = original_polygon * image.width / original.width
        panel_image = _draw_polygons(image, [(stored_polygon, colour)], options.panel_size)
        hit_panels.append(Panel(panel_image, f"{hit.name}: {label}"))
        if hit.match:
            cue_outlines.append((cue_polygon, colour))
    cue_image = _draw_polygons(render_picture(cue), cue_outlines, options.panel_size)
    return [Panel(cue_image, f"{cue.name}: {answer.verdict}"), *hit_panels]


def _draw_polygons(
    image: Image.Image, outlines: list[tuple[Points, str]], panel_size: int
) -> Image.Image:
    """Return `image` fitted to `panel_size`, with each (polygon, colour) of `outlines` drawn.

    A polygon is (vertices, 2), as x and y in the pixels of `image`.
    """
    panel = fit_to_square(image, panel_size)
    for polygon, colour in outlines:
        points = (polygon * panel.width / image.width).clip(1, np.subtract(panel.size, 2))
        closed_path = np.concatenate([points, points[:1]]).ravel().tolist()
        ImageDraw.Draw(panel).line(closed_path, colour, width=2)
    return panel
