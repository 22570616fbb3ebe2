"""Draw the first completions of each learner side by side, and print each learner's accuracy."""

import argparse
from pathlib import Path

import numpy as np

from cliste_cli.formats.batch.rows import print_rows
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.sheets.atoms_evidence import draw_outlines, parse_evidence_outlines
from cliste_cli.formats.sheets.layout import Panel, draw_grid, fit_to_square, render_picture
from cliste_cli.metrics import compute_mse

EXAMPLE_COUNT = 6  # rows of the sheet
PANEL_SIZE = 192  # pixels
MAX_CORRECT_MSE = (4 / 255) ** 2  # a completion with a lower error in the hole counts as correct


def write_report(
    sheet_path: Path, truth_path: Path, masked_path: Path, result_paths: list[Path]
) -> None:
    """Write a sheet to `sheet_path`, and print one row for each store in `result_paths`.

    Each of those stores holds completions of the pictures in `masked_path`, and has a .jsonl file
    of evidence with the same stem. `truth_path` holds the complete pictures.
    """
    truths, masked_pictures = (
        list(PictureSources([path], DecodeOptions(should_hide_transparent=True)))
        for path in (truth_path, masked_path)
    )
    panels = [
        [
            Panel(fit_to_square(render_picture(picture), PANEL_SIZE), label)
            for label, picture in (("seen", masked), ("truth", truth))
        ]
        for masked, truth in zip(masked_pictures[:EXAMPLE_COUNT], truths, strict=False)
    ]
    rows = []
    for path in result_paths:
        learner = path.stem.replace("-", " ")
        completions = list(PictureSources([path]))
        evidence = parse_evidence_outlines(path.with_suffix(".jsonl").read_bytes().splitlines())
        for panel_row, completion in zip(panels, completions, strict=False):
            image = draw_outlines(render_picture(completion), evidence[completion.name], PANEL_SIZE)
            panel_row.append(Panel(image, learner))
        errors = [
            compute_mse(truth.pixels[masked.hidden], completion.pixels[masked.hidden])
            for truth, masked, completion in zip(truths, masked_pictures, completions, strict=True)
        ]
        accuracy = f"{np.mean(np.less(errors, MAX_CORRECT_MSE)):.0%}"
        rows.append({"learner": learner, "wholly right": accuracy, "hole MSE": np.mean(errors)})
    draw_grid(panels).save(sheet_path)
    print_rows(rows, as_json=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sheet_path", "truth_path", "masked_path"):
        parser.add_argument(name, type=Path)
    parser.add_argument("result_paths", type=Path, nargs="+")
    write_report(**vars(parser.parse_args()))
