"""The sheet of a codec or study store: training curves and, for a study, example crops and cues.

Here, "memories" are the pictures that were stored before the training run.
"""

import numpy as np
from PIL import Image

from cliste_cli.continual.report import ContinualReport
from cliste_cli.errors import InputError
from cliste_cli.formats.sheets.codec_curves import plot_continuation_curves, plot_training_curve
from cliste_cli.formats.sheets.layout import (
    Panel,
    SheetOptions,
    draw_grid,
    make_error_panels,
    make_text_panel,
    stack_images,
)
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.study_store import ExampleCropLayout

MIN_CUE_PANEL_SIZE = 160  # pixels; wide enough for the label


def draw_sheet(store: Store[Header], options: SheetOptions) -> Image.Image:
    """Return the sheet of `store`, or only its failed cues if `options.is_failures_only`."""
    has_examples = "progress" in store.member_names
    if options.is_failures_only:
        if not has_examples:
            raise InputError(
                f"{store.path}: a codec store holds no cues for --failures; "
                "draw the store that continue --study writes"
            )
        return draw_cue_sheet(store, options.item_count, is_failures_only=True)
    sections = []
    if "curves" in store.attrs:
        sections.append(plot_continuation_curves({store.provenance.options["method"]: [store]}))
    if has_examples:
        sections.append(draw_progress_sheet(store, options.item_count))
        sections.append(draw_cue_sheet(store, options.item_count, is_failures_only=False))
        sections.append(draw_cue_sheet(store, options.item_count, is_failures_only=True))
    return stack_images([*sections, plot_training_curve(store)])


def draw_progress_sheet(store: Store[Header], crop_count: int) -> Image.Image:
    """Return a grid with a row for each of up to `crop_count` new pictures and as many memories.

    A row shows a development crop in `store`, its reconstruction at each evaluation, and the errors
    of the first and last reconstructions.
    """
    report, crops = store.parse_attributes(ContinualReport), store.read_array("progress")
    new_picture_count = store.parse_attributes(ExampleCropLayout).progress_pictures
    reference_label = "original" if report.retention == "MSE" else "as acquired"
    step_labels = [f"step {point.step}" for point in report.curves]
    rows = []
    for label, section_crops in (
        ("new picture", crops[:new_picture_count]),
        (f"memory, {reference_label}", crops[new_picture_count:]),
    ):
        for stages in section_crops[:crop_count]:
            reference, *images = map(Image.fromarray, stages)
            panels = [Panel(reference, label), *map(Panel, images, step_labels, strict=False)]
            error_panels = make_error_panels(
                reference, [images[0], images[-1]], [step_labels[0], step_labels[-1]]
            )
            rows.append(panels + error_panels)
    return draw_grid(rows or [[make_text_panel("no development cohort")]])


def draw_cue_sheet(store: Store[Header], cue_count: int, is_failures_only: bool) -> Image.Image:
    """Return a grid with a column for each of the first `cue_count` cues in `store`.

    If `is_failures_only`, these are the first cues that the new encoder failed to locate. A column
    shows the cue, its true location and its best hit, the last two as first stored.
    """
    layout = store.parse_attributes(ExampleCropLayout)
    selection = slice(layout.first_cues, None) if is_failures_only else slice(layout.first_cues)
    all_panels = store.read_array("cue_panels")
    columns = []
    for cue, panels in zip(layout.cues[selection], all_panels[selection], strict=True):
        outcome = "found" if cue.found else "failed"
        labels = (
            f"{outcome}, margin {cue.margin:+.3f}",
            f"{cue.truth}: truth",
            f"{cue.best}: best",
        )
        zoom = -(-MIN_CUE_PANEL_SIZE // panels.shape[1])
        block = np.ones((zoom, zoom, 1), np.uint8)
        images = (Image.fromarray(np.kron(pixels, block)) for pixels in panels)
        columns.append(list(map(Panel, images, labels, strict=False)))
    if not columns:
        message = "no cue failed" if layout.first_cues else "no cue was tried"
        return draw_grid([[make_text_panel(message)]])
    return draw_grid(list(zip(*columns[:cue_count], strict=True)))
