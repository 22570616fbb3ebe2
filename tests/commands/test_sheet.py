"""What `sheet` draws for each kind of store: pixels, layout, labels, outlines and plotted data."""

import io
import json
import shutil
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest
import zarr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from cliste_cli.atoms.relations import RelationTable
from cliste_cli.copies.pairs import CopyEdge, CopyPair, CopyRelation
from cliste_cli.formats.sheets.registry import SHEET_MODULES_BY_KIND
from cliste_cli.formats.storage.group import write_group_metadata
from cliste_cli.formats.storage.header import build_root_attributes
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.copies_store import write_edges
from cliste_cli.formats.stores.forecast_events import VideoEvent
from cliste_cli.formats.stores.forecast_store import (
    NO_MODEL,
    ForecastStatistics,
    ForecastWriter,
    VideoSummary,
)
from cliste_cli.formats.stores.kinds import HEADER_TYPES_BY_KIND
from cliste_cli.metrics import compute_mse, compute_psnr
from cliste_cli.video.events.detector import Event

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
BACKGROUND = 244, 244, 242
MAGENTA = 255, 0, 255
TRUTH_BLUE = 32, 160, 255
MATCH_GREEN = 0, 224, 64
COPY_GREEN = 0, 168, 56
PART_BLUE = 16, 128, 224
FILLED_RED = 255, 45, 85
CONTEXT_YELLOW = 255, 214, 10
EXTERNAL_BLUE = 10, 132, 255
MAX_GLYPH_HEIGHT = 16  # pixels; anything taller is a panel

for_each_version = pytest.mark.parametrize("released_stores", ["v1", "v2"], indirect=True)


@dataclass
class Sheet:
    """The contents of a drawn sheet."""

    pixels: np.ndarray
    rows: list[list[np.ndarray]]  # each panel's pixels
    labels: list[str]  # in drawing order
    figures: list[Figure]  # the plots, all of which were found in `pixels`

    @property
    def row_lengths(self):
        return [len(row) for row in self.rows]


@pytest.fixture
def released_stores(request, run_cliste):
    """Copy the stores of one format version, by default 2, into the working directory."""
    shutil.copytree(FIXTURE_DIRECTORY / getattr(request, "param", "v2"), ".", dirs_exist_ok=True)


@pytest.fixture
def draw_sheet(run_cliste, monkeypatch):
    """A function that runs `sheet` with the given arguments and returns the parsed `Sheet`."""
    labels, renderings = [], []
    draw_text, print_to_buffer = ImageDraw.ImageDraw.text, FigureCanvasAgg.print_to_buffer

    def record_text(draw, position, text, *arguments):
        labels.append(text)
        draw_text(draw, position, text, *arguments)

    def record_figure(canvas):
        buffer, size = print_to_buffer(canvas)
        renderings.append(
            (canvas.figure, np.asarray(Image.frombytes("RGBA", size, buffer))[..., :3])
        )
        return buffer, size

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    monkeypatch.setattr(FigureCanvasAgg, "print_to_buffer", record_figure)

    def run_sheet(*arguments, stdin=b""):
        labels.clear()
        renderings.clear()
        run_cliste("sheet", *arguments, "-o", "sheet.png", "--overwrite", stdin=stdin)
        pixels = read_pixels("sheet.png")
        without_figures = pixels.copy()
        for _, figure_pixels in renderings:
            erase_figure(without_figures, figure_pixels)
        figures = [figure for figure, _ in renderings]
        return Sheet(pixels, split_into_panels(without_figures), list(labels), figures)

    return run_sheet


def read_pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def read_directory(path):
    """Return the pixels of each picture in the directory `path`, by name in sorted order."""
    return {file.name: read_pixels(file) for file in sorted(Path(path).glob("*.png"))}


def read_collection(path, column_name):
    """Return a column of each picture in the store at `path` as an image, using plain zarr."""
    root = zarr.open_group(path, mode="r")
    (segment,) = (root[name] for name in root.attrs["segments"])
    sizes = segment["sizes"][:]
    columns = np.split(segment[column_name][:], sizes.prod(axis=1).cumsum()[:-1])
    return [rows.reshape(*size, *rows.shape[1:]) for rows, size in zip(columns, sizes, strict=True)]


def erase_figure(sheet_pixels, figure_pixels):
    """Find `figure_pixels` at the left edge of the sheet, and paint the background over them."""
    height, width, _ = figure_pixels.shape
    middle = height // 2
    for y in np.flatnonzero((sheet_pixels[middle:, :width] == figure_pixels[middle]).all((1, 2))):
        if np.array_equal(sheet_pixels[y : y + height, :width], figure_pixels):
            sheet_pixels[y : y + height, :width] = BACKGROUND
            return
    pytest.fail("a figure was rendered but is not on the sheet")


def split_into_panels(pixels):
    """Return the rectangles that stand out from the background, as rows of pixel arrays."""
    is_foreground = (pixels != BACKGROUND).any(axis=2).astype(np.uint8)
    boxes = cv2.connectedComponentsWithStats(is_foreground)[2][1:, :4].tolist()
    boxes = sorted(
        (y, x, width, height) for x, y, width, height in boxes if height > MAX_GLYPH_HEIGHT
    )
    return [
        [pixels[y : y + height, x : x + width] for y, x, width, height in row]
        for _, row in groupby(boxes, lambda box: box[0])
    ]


def upscale_pixels(pixels, factor):
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)


def has_colour(panel, colour):
    return (panel == colour).all(axis=2)


def find_outline(panel, colour):
    """Return the bounding box (x, y, width, height) of the pixels of `colour`, or None."""
    mask = has_colour(panel, colour)
    return cv2.boundingRect(mask.astype(np.uint8)) if mask.any() else None


def assert_panels_equal(panels, expected_panels, tolerance=0):
    """Compare pixels. A neural decoder's output may differ by one level between machines."""
    for panel, expected in zip(panels, expected_panels, strict=True):
        np.testing.assert_allclose(panel.astype(int), expected.astype(int), atol=tolerance)


def assert_outlined(panel, expected_pixels, colour, expected_box, tolerance=1):
    """Check that `panel` is `expected_pixels` with a thin outline at `expected_box`."""
    assert find_outline(panel, colour) == pytest.approx(expected_box, abs=3)
    is_outline = has_colour(panel, colour)
    assert is_outline.sum() == pytest.approx(4 * sum(expected_box[2:]), rel=0.15)  # 2 pixels thick
    assert_panels_equal([panel[~is_outline]], [expected_pixels[~is_outline]], tolerance)


def commit_header(path, header):
    """Make the arrays in `path` a store, with the provenance of a released one."""
    provenance = open_store(Path("pictures.zarr")).provenance
    write_group_metadata(Path(path), build_root_attributes(header, provenance))


def record_larger_originals():
    """Make synced.zarr record originals of 288×288 pixels, as if `sync` had downscaled them."""
    for path in Path("synced.zarr").glob("*/origins"):
        origins = zarr.open_array(path, mode="r+")
        for row, text in enumerate(origins[:].tolist()):
            if text:
                fields = json.loads(text)
                fields[3:5] = 288, 288
                origins[row] = json.dumps(fields)


def get_line_data(axes):
    return [line.get_xydata() for line in axes.lines]


def test_only_pictures_and_bundles_have_no_sheet_module():
    assert HEADER_TYPES_BY_KIND.keys() - SHEET_MODULES_BY_KIND.keys() == {"pictures", "bundle"}


def test_bundle_is_rejected_without_output(released_stores, run_cliste):
    error = run_cliste("sheet", "bundle.zarr", "-o", "sheet.png", status=2).err
    assert "a bundle store has no sheet" in error
    assert not Path("sheet.png").exists()


@for_each_version
def test_pictures_store_is_enlarged_by_a_whole_factor(released_stores, draw_sheet):
    sheet = draw_sheet("pictures.zarr")
    assert sheet.labels == ["text-00000.png", "text-00001.png"]
    (row,) = sheet.rows
    pictures = read_collection("pictures.zarr", "pixels")
    assert_panels_equal(row, [upscale_pixels(pixels, 3) for pixels in pictures])


def test_hidden_pixels_are_magenta(released_stores, draw_sheet):
    (pixels,), (hidden,) = (read_collection("cues.zarr", name) for name in ("pixels", "hidden"))
    assert hidden.any()
    (row,) = draw_sheet("cues.zarr", "--size", 56).rows
    assert_panels_equal(row, [np.where(hidden[..., None], MAGENTA, pixels)])


@pytest.mark.parametrize(("count", "row_lengths"), [(2, [2]), (7, [6, 1]), (99, [6, 1])])
def test_count_selects_the_first_pictures_in_rows_of_six(
    released_stores, draw_sheet, count, row_lengths
):
    sheet = draw_sheet("library", "--count", count, "--size", 72)
    pictures = read_directory("library")
    assert sheet.row_lengths == row_lengths
    assert sheet.labels == list(pictures)[:count]
    panels = [panel for row in sheet.rows for panel in row]
    assert_panels_equal(panels, list(pictures.values())[:count])


def test_large_picture_is_downscaled_to_the_panel_size(draw_sheet, photo_directory):
    ((panel,),) = draw_sheet(photo_directory / "astronaut.png", "--size", 160).rows
    expected = np.asarray(Image.open(photo_directory / "astronaut.png").reduce(2))
    assert panel.shape == (128, 160, 3)
    assert compute_psnr(compute_mse(expected, panel)) > 35


@for_each_version
@pytest.mark.parametrize("kind", ["latents", "memory"])
def test_encoded_store_shows_its_readback(released_stores, draw_sheet, kind):
    sheet = draw_sheet(f"{kind}.zarr", "--size", 72)
    readback = read_directory(f"expected/{kind}")
    assert sheet.labels == list(readback)
    (row,) = sheet.rows
    assert_panels_equal(row, readback.values(), tolerance=1)
    assert draw_sheet(f"{kind}.zarr", "--count", 1).row_lengths == [1]


def test_comparison_shows_results_centres_and_errors(draw_sheet):
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 128, (2, 160, 200, 3), np.uint8)
    errors = rng.integers(0, 100, originals.shape, np.uint8)
    for directory, pictures in ("in", originals), ("out", originals + errors):
        Path(directory).mkdir()
        for name, pixels in zip("ab", pictures, strict=True):
            Image.fromarray(pixels).save(f"{directory}/{name}.png")
    sheet = draw_sheet("in", "out", "--size", 200)
    for row, original, error in zip(sheet.rows, originals, errors, strict=True):
        pair = original, original + error
        centres = [upscale_pixels(pixels[16:144, 36:164], 2) for pixels in pair]
        assert_panels_equal(row, [*pair, *centres, np.minimum(4 * error.astype(int), 255)])
    psnr = 10 * np.log10(255**2 / np.mean(errors[0].astype(float) ** 2))
    assert sheet.labels[:5] == [
        "a.png",
        f"out: {psnr:.1f} dB",
        "original: centre × 2",
        "out: centre × 2",
        "out: error × 4",
    ]


def test_comparison_decodes_a_memory(released_stores, draw_sheet):
    sheet = draw_sheet("pictures.zarr", "memory.zarr", "--size", 72)
    assert_panels_equal([row[0] for row in sheet.rows], read_collection("pictures.zarr", "pixels"))
    readback = read_directory("expected/memory").values()
    assert_panels_equal([row[1] for row in sheet.rows], readback, tolerance=1)


def test_evidence_outlines_filled_squares_and_their_context(released_stores, draw_sheet):
    square = {"x": 24, "y": 32, "size": 16}
    rows = [
        {"picture": "0.png", **square, "offsets": [[1, -1]]},
        {"picture": "2.png", **square, "offsets": None, "from_x": 4, "from_y": 50},
        {"picture": "3.png", **square, "offsets": None, "from_x": 4, "from_picture": "other.png"},
    ]
    lines = "\n".join(map(json.dumps, rows)).encode()
    sheet = draw_sheet("library", "--evidence", "-", "--size", 144, stdin=lines)
    assert sheet.labels == ["0.png", "2.png", "3.png"]
    outlines = [
        [find_outline(panel, colour) for colour in (FILLED_RED, CONTEXT_YELLOW, EXTERNAL_BLUE)]
        for panel in sheet.rows[0]
    ]
    assert outlines == [
        [(48, 64, 32, 32), (80, 32, 32, 32), None],
        [(48, 64, 32, 32), (8, 100, 32, 32), None],
        [None, None, (48, 64, 32, 32)],
    ]
    is_changed = sheet.rows[0][2] != upscale_pixels(read_pixels("library/3.png"), 2)
    assert np.array_equal(is_changed.any(axis=2), has_colour(sheet.rows[0][2], EXTERNAL_BLUE))


@for_each_version
def test_hits_outline_the_truth_and_the_match(released_stores, draw_sheet):
    root = zarr.open_group("hits.zarr", mode="r")
    ((cue_name, truth),) = root.attrs["truth"].items()
    sheet = draw_sheet("hits.zarr")
    assert sheet.labels[:2] == [f"{cue_name}: match", f"{truth['name']}: truth"]
    ((cue_panel, truth_panel, hit_panel),) = sheet.rows
    (cue,), (hidden,) = (read_collection("hits.zarr", name) for name in ("pixels", "hidden"))
    cue_pixels = upscale_pixels(np.where(hidden[..., None], MAGENTA, cue), 4)
    assert_outlined(cue_panel, cue_pixels, MATCH_GREEN, (0, 0, 224, 224))
    source = upscale_pixels(read_pixels(f"expected/memory/{truth['name']}"), 3)
    true_box = [3 * truth[key] for key in ("x", "y", "width", "height")]
    assert_outlined(truth_panel, source, TRUTH_BLUE, true_box)
    assert_outlined(hit_panel, source, MATCH_GREEN, (3 * root["boxes"][0]).tolist())


def test_hit_in_a_downscaled_picture_is_outlined_at_its_stored_position(
    released_stores, run_cliste, draw_sheet
):
    record_larger_originals()
    Image.open("library/3.png").crop((12, 4, 68, 60)).save("cue.png")
    run_cliste("cue-retrieve", "cue.png", "--memory", "synced.zarr", "-o", "new.zarr")
    stored_box = zarr.open_group("new.zarr", mode="r")["boxes"][0].tolist()
    assert stored_box == pytest.approx([48, 16, 224, 224], abs=3)
    ((_, hit_panel),) = draw_sheet("new.zarr").rows
    source = upscale_pixels(read_pixels("expected/synced/3.png"), 3)
    assert_outlined(hit_panel, source, MATCH_GREEN, (36, 12, 168, 168))


def test_failures_selects_the_cues_that_did_not_match(released_stores, run_cliste, draw_sheet):
    noise = np.random.default_rng(0).integers(0, 200, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save("noise.png")
    cues = "expected/memory/text-00001.png", "noise.png"
    run_cliste("cue-retrieve", *cues, "--memory", "memory.zarr", "-o", "new.zarr")
    assert len(draw_sheet("new.zarr").rows) == 2
    assert len(draw_sheet("new.zarr", "--count", 1).rows) == 1
    sheet = draw_sheet("new.zarr", "--failures")
    assert len(sheet.rows) == 1
    assert sheet.labels[0] == "noise.png: none"
    assert_panels_equal(sheet.rows[0][:1], [upscale_pixels(noise, 4)])
    without_failures = draw_sheet("hits.zarr", "--failures")
    assert (without_failures.rows, without_failures.labels) == ([], ["no cue failed"])


def test_memory_flag_locates_a_moved_memory(released_stores, run_cliste, draw_sheet):
    expected = draw_sheet("hits.zarr").pixels
    Path("memory.zarr").rename("moved.zarr")
    assert "--memory" in run_cliste("sheet", "hits.zarr", "-o", "no.png", status=2).err
    assert np.array_equal(draw_sheet("hits.zarr", "--memory", "moved.zarr").pixels, expected)


def test_forgotten_picture_is_named_but_not_drawn(released_stores, run_cliste, draw_sheet):
    run_cliste("forget", "text-00001.png", "--memory", "memory.zarr")
    sheet = draw_sheet("hits.zarr")
    assert sheet.row_lengths == [1]
    assert sheet.labels[1:] == ["text-00001.png: not in the memory"] * 2


def write_copies_store(path, pairs):
    """Write a copies store of `pairs` of pictures in synced.zarr."""
    edges = [CopyEdge(pair, (0, 1)) for pair in pairs]
    commit_header(path, write_edges(Path(path), edges, "synced.zarr"))


def make_pair(group, first, second, relation=CopyRelation.copy, first_box=(0, 0, 72, 72)):
    return CopyPair(
        group=group,
        first=first,
        second=second,
        relation=relation,
        first_box=first_box,
        second_box=(0, 0, 72, 72),
    )


def recognise_preview(panel):
    """Return the name of the picture in synced.zarr that is closest to `panel`, a preview."""
    readback = read_directory("expected/synced")
    name = min(readback, key=lambda name: compute_mse(readback[name], panel))
    assert compute_mse(readback[name][2:-2, 2:-2], panel[2:-2, 2:-2]) < 0.005
    return name


def test_copies_show_identical_pictures_side_by_side(released_stores, draw_sheet):
    ((first, second),) = draw_sheet("copies.zarr", "--size", 72).rows
    assert recognise_preview(first) == "5.png"
    assert find_outline(first, COPY_GREEN) is None
    assert_outlined(second, first, COPY_GREEN, (0, 0, 72, 72), tolerance=0)
    assert draw_sheet("copies.zarr").labels == ["5.png: group 1", "twin.png: identical"]


def test_copies_have_a_row_for_each_first_picture_of_the_first_groups(released_stores, draw_sheet):
    names = [(1, "0.png", "2.png"), (1, "0.png", "3.png"), (1, "2.png", "4.png")]
    write_copies_store(
        "new.zarr", [make_pair(*row) for row in [*names, (2, "5.png", "renamed.png")]]
    )
    rows = draw_sheet("new.zarr", "--size", 72).rows
    assert [list(map(recognise_preview, row)) for row in rows] == [
        ["0.png", "2.png", "3.png"],
        ["2.png", "4.png"],
        ["5.png", "renamed.png"],
    ]
    assert draw_sheet("new.zarr", "--count", 1).row_lengths == [3, 2]


def test_part_is_outlined_in_the_coordinates_of_the_original(released_stores, draw_sheet):
    record_larger_originals()
    pair = make_pair(1, "0.png", "2.png", CopyRelation.part, first_box=(40, 80, 160, 120))
    write_copies_store("new.zarr", [pair])
    ((first, _),) = draw_sheet("new.zarr", "--size", 144).rows
    assert find_outline(first, PART_BLUE) == (20, 40, 80, 60)


def test_long_row_of_copies_ends_with_a_count(released_stores, draw_sheet):
    write_copies_store("new.zarr", [make_pair(1, "0.png", "2.png")] * 8)
    sheet = draw_sheet("new.zarr")
    assert sheet.row_lengths == [6]
    assert sheet.labels[-1] == "and 3 more"


def test_empty_copies_store_draws_only_a_message(released_stores, draw_sheet):
    write_copies_store("new.zarr", [])
    sheet = draw_sheet("new.zarr")
    assert (sheet.rows, sheet.labels) == ([], ["nothing is there twice"])


@for_each_version
def test_atoms_store_shows_each_atom_and_the_strongest_relations(released_stores, draw_sheet):
    root = zarr.open_group("atoms.zarr", mode="r")
    atom_count, wins = root.attrs["atoms"], root["wins"][:]
    atoms = (255 * root["atoms"][:atom_count]).round()
    sheet = draw_sheet("atoms.zarr", "--count", 2)
    *atom_rows, relation_row = sheet.rows
    assert [len(row) for row in atom_rows] == [8, atom_count - 8]
    atom_panels = [panel for row in atom_rows for panel in row]
    assert_panels_equal(atom_panels, [upscale_pixels(atom, 6) for atom in atoms])
    assert sheet.labels[2] == f"atom 2: {wins[2] / wins.sum():.1%}"
    relations = list(RelationTable(root["counts"][:]).iter_ranked())[:8]
    for panel, relation in zip(relation_row, relations, strict=True):
        assert find_outline(panel, FILLED_RED) == (64, 64, 64, 64)
        patches = [((0, 0), relation.atom), *zip(relation.offsets, relation.contexts, strict=True)]
        for (dx, dy), atom_index in patches:
            patch = panel[64 * (1 + dy) :, 64 * (1 + dx) :][:64, :64]
            assert tuple(patch[0, 0]) == (CONTEXT_YELLOW if dx or dy else FILLED_RED)
            expected = upscale_pixels(atoms[atom_index], 4)
            assert_panels_equal([patch[2:-2, 2:-2]], [expected[2:-2, 2:-2]])


def test_multiscale_atoms_show_their_autocorrelation_and_the_exemplars(
    run_cliste, draw_sheet, photo_directory
):
    Image.open(photo_directory / "cat.png").crop((64, 32, 192, 160)).save("cat.png")
    run_cliste("atoms-learn", "cat.png", "--patch", 8, "--scales", 2, "-o", "atoms.zarr")
    root = zarr.open_group("atoms.zarr", mode="r")
    sheet = draw_sheet("atoms.zarr")
    panels = [panel for row in sheet.rows for panel in row]
    atoms = root["atoms"][: root.attrs["atoms"]]
    assert sum(panel.shape == (96, 192, 3) for panel in panels) == len(atoms) > 0
    for panel, atom in zip(panels, atoms, strict=False):
        grey_levels = (127.5 + 127.5 * atom / np.abs(atom).max()).repeat(3, axis=2)
        assert_panels_equal([panel[:, :96]], [upscale_pixels(grey_levels, 12)], tolerance=1)
        autocorrelation = panel[:, 96:]
        assert autocorrelation[48, 48, 0] == autocorrelation.max() > autocorrelation.min()
    ((x, y, width, height),) = root["exemplar_boxes"][:]
    assert sheet.labels[-1] == "real pixels: cat.png"
    assert_panels_equal(sheet.rows[-1], [read_pixels("cat.png")[y : y + height, x : x + width]])


@for_each_version
def test_codec_store_plots_its_training_psnr(released_stores, draw_sheet):
    sheet = draw_sheet("codec.zarr")
    ((axes,),) = (figure.axes for figure in sheet.figures)
    (psnr,) = zarr.open_group("codec.zarr", mode="r")["training_psnr"][:]
    np.testing.assert_allclose(get_line_data(axes), [[[30, psnr]]])
    assert sheet.rows == []


def test_continued_codec_plots_its_development_curve_and_limit(released_stores, draw_sheet):
    sheet = draw_sheet("continued.zarr")
    curves = zarr.open_group("continued.zarr", mode="r").attrs["curves"]
    (error_axes, retention_axes, _), _ = (figure.axes for figure in sheet.figures)
    expected = [[point["step"], point["fresh_mse"]] for point in curves]
    np.testing.assert_allclose(get_line_data(error_axes), [expected])
    assert list(retention_axes.lines[-1].get_ydata()) == [2, 2]
    assert sheet.rows == []


def test_failures_is_rejected_for_a_codec_without_cues(released_stores, run_cliste):
    result = run_cliste("sheet", "continued.zarr", "--failures", "-o", "sheet.png", status=2)
    assert "continue --study" in result.err


def assert_cue_columns(rows, cue_panels):
    """Check that three `rows` show `cue_panels` (cue, panel, 16, 16, 3), one cue per column."""
    for row, panels in zip(rows, cue_panels.swapaxes(0, 1), strict=True):
        assert_panels_equal(row, [upscale_pixels(pixels, 10) for pixels in panels])


@pytest.mark.parametrize(
    ("released_stores", "path"),
    [("v1", "continued.zarr"), ("v2", "study.zarr")],
    indirect=["released_stores"],
)
def test_study_shows_each_stage_of_its_crops_and_their_errors(released_stores, draw_sheet, path):
    (stages,) = zarr.open_group(path, mode="r")["progress"][:]
    sheet = draw_sheet(path)
    errors = [4 * np.abs(stages[index].astype(int) - stages[0]) for index in (1, -1)]
    expected_panels = [*stages, *np.minimum(errors, 255)]
    assert_panels_equal(sheet.rows[0][: len(expected_panels)], expected_panels)
    assert sheet.labels[:2] == ["new picture", "step 0"]
    assert len(sheet.figures) == 2


def test_study_shows_its_first_cues_and_then_its_failures(released_stores, draw_sheet):
    root = zarr.open_group("study.zarr", mode="r")
    first_cues, failed_cues = np.split(root["cue_panels"][:], [root.attrs["first_cues"]])
    _, *cue_rows = draw_sheet("study.zarr", "--count", 4).rows
    assert_cue_columns(cue_rows[:3], first_cues[:4])
    assert_cue_columns(cue_rows[3:], failed_cues[:4])
    failures = draw_sheet("study.zarr", "--failures")
    assert_cue_columns(failures.rows, failed_cues)
    assert failures.labels[0] == "failed, margin -0.014"
    assert failures.figures == []


@for_each_version
def test_forecast_shows_its_weights_and_last_prediction(released_stores, draw_sheet):
    root = zarr.open_group("forecast.zarr", mode="r")
    sheet = draw_sheet("forecast.zarr", "--count", 1)
    assert sheet.labels == ["no event in 1 video", "prediction 1"]
    assert_panels_equal(*sheet.rows, [upscale_pixels(root["prediction"][1], 10)])
    (figure,) = sheet.figures
    (heatmap,) = figure.axes[-1].images
    weights = root.attrs["weights"]
    assert [label.get_text() for label in heatmap.axes.get_yticklabels()] == list(weights)
    for drawn, row in zip(heatmap.get_array(), weights.values(), strict=True):
        assert drawn.compressed().tolist() == list(row.values())


def test_forecast_plots_each_scored_frame_and_samples_the_saved_ones(
    run_cliste, draw_sheet, example_inputs
):
    flags = "--size", 48, "--save", "belief,surprise"
    run_cliste("predict-video", example_inputs / "porch.mp4", *flags, "-o", "forecast.zarr")
    root = zarr.open_group("forecast.zarr", mode="r")
    sheet = draw_sheet("forecast.zarr", "--count", 4, "--size", 48)
    belief_row, surprise_row = sheet.rows
    frame_indices = [2, 4, 6, 7]
    assert_panels_equal(belief_row, root["belief"][:][frame_indices])
    surprises = root["surprise"][:][frame_indices]
    heatmaps = [cv2.applyColorMap(plane, cv2.COLORMAP_INFERNO)[..., ::-1] for plane in surprises]
    assert_panels_equal(surprise_row, heatmaps)
    error_axes, skill_axes, belief_axes, gaze_axes, _ = sheet.figures[-1].axes
    lines = *error_axes.lines, skill_axes.lines[0], belief_axes.lines[0], *gaze_axes.lines
    names = "copy_error", "model_error", "skill", "gain", "gaze_x", "gaze_y"
    for line, name in zip(lines, names, strict=True):
        expected = np.column_stack([root["time"][1:], np.maximum(root[name][1:], -1)])
        np.testing.assert_allclose(line.get_xydata(), expected, atol=1e-5)


def test_forecast_with_fewer_frames_than_count_draws_each_once(released_stores, draw_sheet):
    labels = draw_sheet("forecast.zarr", "--count", 6).labels
    assert [label for label in labels if "prediction" in label] == ["prediction 0", "prediction 1"]


@pytest.mark.parametrize("released_stores", ["v1"], indirect=True)
def test_version_1_codec_accepts_failures_and_says_that_it_tried_no_cue(
    released_stores, draw_sheet
):
    assert draw_sheet("continued.zarr", "--failures").labels == ["no cue was tried"]


@pytest.fixture
def event_colours(released_stores):
    """Write events.zarr: 14 events in one video, and a video without. Returns thumbnail colours."""
    videos = [VideoSummary("busy.mp4", 32, 32, end=30.0), VideoSummary("quiet.mp4", 32, 32)]
    colours = [(15 * index, 200, 250 - 15 * index) for index in range(14)]
    writer = ForecastWriter(Path("events.zarr"), [], ForecastStatistics(videos, event_count=14))
    for index, colour in enumerate(colours):
        Image.new("RGB", (32, 32), colour).save(jpeg := io.BytesIO(), "JPEG", quality=100)
        event = Event(0, 0, 2.0 * index, 2.0 * index + 1, 0, 0, 8, 8, 1.0)
        writer.event_writer.add(VideoEvent("busy.mp4", event, jpeg.getvalue()), 0)
    commit_header("events.zarr", writer.close(NO_MODEL, None, {}))
    return colours


@pytest.mark.parametrize(
    ("count", "thumbnail_counts", "message"),
    [
        (1, [6, 6], "2 more events; raise --count to see them"),
        (2, [6, 6, 2], "no event in 1 other video"),
    ],
)
def test_timeline_has_a_bar_for_each_event_and_six_thumbnails_per_row(
    event_colours, draw_sheet, count, thumbnail_counts, message
):
    sheet = draw_sheet("events.zarr", "--count", count)
    assert sheet.labels == [message]
    drawn_colours = []
    for figure, thumbnail_count in zip(sheet.figures, thumbnail_counts, strict=True):
        timeline_axes, *thumbnail_axes = figure.axes
        assert figure.get_suptitle() == "busy.mp4: 14 events"
        assert timeline_axes.get_xlim() == (0, 30)
        bars = [segment[:, 0].tolist() for segment in timeline_axes.collections[0].get_segments()]
        assert bars == [[2 * index, 2 * index + 1] for index in range(14)]
        assert len(thumbnail_axes) == thumbnail_count
        drawn_colours += [axes.images[0].get_array()[16, 16].tolist() for axes in thumbnail_axes]
    np.testing.assert_allclose(drawn_colours, event_colours[: sum(thumbnail_counts)], atol=2)
    assert sheet.figures[1].axes[1].get_title() == "7   0:12.0   1.0 s"
