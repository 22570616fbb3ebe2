"""Sheets of pictures: a contact sheet, and a comparison of originals with results."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.media.pairing import open_results, pair_names, read_pairs
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.sheets.layout import (
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    make_error_panels,
    render_picture,
    wrap_panels,
)
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.stores.kinds import open_encoded_store
from cliste_cli.metrics import compute_mse, compute_psnr
from cliste_cli.picture import Picture

CENTRE_CROP_SIZE = 128  # pixels, before the crop is enlarged


def draw_contact_sheet(pictures: Iterable[Picture], options: SheetOptions) -> Image.Image:
    """Return a grid of all `pictures`, each fitted to `options.panel_size` below its name."""
    panels = [
        Panel(fit_to_square(render_picture(picture), options.panel_size), picture.name)
        for picture in pictures
    ]
    if not panels:
        raise InputError("there are no pictures to draw")
    return draw_grid(wrap_panels(panels))


def draw_sheet(store: Group, options: SheetOptions) -> Image.Image:
    """Return a sheet of the first `options.item_count` pictures in a memory or latents `store`."""
    with open_encoded_store(store.path) as reader:
        names = reader.names[: options.item_count]
        return draw_contact_sheet(reader.decode_pictures(names, device=options.device), options)


def draw_comparison_sheet(
    originals: PictureSources, result_paths: Sequence[Path], options: SheetOptions
) -> Image.Image:
    """Return a sheet of the first `options.item_count` `originals` that every result path has.

    Each gets a row: the original and its result from each of `result_paths`, then their centres
    enlarged × 2, then the errors.
    """
    result_sets = []  # for each path: a function that reads it, and result name → original name
    for path in result_paths:
        result_names, read_results = open_results(path, originals, options.device)
        result_sets.append((read_results, pair_names(originals.names, result_names)))
    paired_name_sets = [set(pairing.values()) for _, pairing in result_sets]
    common_names = (
        name for name in originals.names if all(name in names for names in paired_name_sets)
    )
    labels = [path.name for path in result_paths]
    rows = []
    for name in islice(common_names, options.item_count):
        pairs: list[tuple[Picture, Picture]] = []
        for read_results, pairing in result_sets:
            selected = {
                result: original for result, original in pairing.items() if original == name
            }
            pairs += read_pairs(originals, read_results, selected)
        if len(pairs) == len(result_paths):
            original, results = pairs[0][0], [result for _, result in pairs]
            rows.append(_make_comparison_row(original, results, labels, options.panel_size))
    if not rows:
        raise InputError(
            f"{result_paths[0]}: no picture pairs by name with {originals.names[0]} "
            "or any other original"
        )
    return draw_grid(rows)


def _make_comparison_row(
    original: Picture, results: list[Picture], labels: list[str], panel_size: int
) -> list[Panel]:
    original_image = Image.fromarray(original.pixels)
    result_images = [Image.fromarray(result.pixels) for result in results]
    full_panels = [Panel(fit_to_square(original_image, panel_size), original.name)]
    for image, result, label in zip(result_images, results, labels, strict=True):
        psnr = compute_psnr(compute_mse(original.pixels, result.pixels))
        full_panels.append(Panel(fit_to_square(image, panel_size), f"{label}: {psnr:.1f} dB"))
    crop_width, crop_height = (min(CENTRE_CROP_SIZE, side) for side in original_image.size)
    left, top = (original_image.width - crop_width) // 2, (original_image.height - crop_height) // 2
    centre_panels = []
    for image, label in zip((original_image, *result_images), ("original", *labels), strict=True):
        centre = image.crop((left, top, left + crop_width, top + crop_height))
        enlarged = fit_to_square(centre, 2 * max(crop_width, crop_height))
        centre_panels.append(Panel(enlarged, f"{label}: centre × 2"))
    error_panels = [
        Panel(fit_to_square(panel.image, panel_size), panel.label)
        for panel in make_error_panels(original_image, result_images, labels)
    ]
    return [*full_panels, *centre_panels, *error_panels]
