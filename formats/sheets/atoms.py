"""The sheet of an atoms store: its atoms, its strongest relations and its exemplars."""

from itertools import islice

import numpy as np
from PIL import Image, ImageDraw

from cliste_cli.atoms import spectra
from cliste_cli.atoms.dictionary import AtomDictionary, Floats
from cliste_cli.atoms.relations import AtomRelation, RelationTable
from cliste_cli.formats.sheets.atoms_evidence import CONTEXT_COLOUR, FILLED_COLOUR
from cliste_cli.formats.sheets.layout import (
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    stack_images,
    wrap_panels,
)
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.atoms_store import AtomsHeader, read_dictionary

COLUMN_COUNT = 8
MAX_CORRELATION_LAG = 16  # the largest lag drawn in each direction, in pixels


def _render_values(values: Floats, side: int) -> Image.Image:
    """Render `values` (height, width, 1 or 3), from 0 to 1, as a square of `side` pixels."""
    rgb = np.broadcast_to(values, (*values.shape[:2], 3))
    image = Image.fromarray((rgb.clip(0, 1) * 255).round().astype(np.uint8))
    return image.resize((side, side), Image.Resampling.NEAREST)


def _render_atom(dictionary: AtomDictionary, atom_index: int, side: int) -> Image.Image:
    values = dictionary.atoms[atom_index]
    if dictionary.scale_count > 1:  # such atoms have zero mean, which is drawn as mid-grey
        values = 0.5 + values / (2 * np.abs(values).max())
    return _render_values(values, side)


def _make_atom_panel(dictionary: AtomDictionary, atom_index: int, side: int) -> Panel:
    """Return a panel of an atom and, if it has a spectrum, its surroundings' autocorrelation.

    The label gives the fraction of all training patches that were assigned to the atom.
    """
    has_spectrum = dictionary.scale_count > 1
    image = Image.new("RGB", (side * (1 + has_spectrum), side))
    image.paste(_render_atom(dictionary, atom_index, side))
    if has_spectrum:
        # Convert the gradient's spectrum to the picture's. The 0.1 limits the lowest frequencies.
        power = (dictionary.spectra[atom_index] + 1e-6) / (spectra.GRADIENT_GAIN + 0.1)
        lag = MAX_CORRELATION_LAG
        centred = np.roll(spectra.compute_autocorrelations(power), (lag, lag), (0, 1))
        image.paste(_render_values(centred[: 2 * lag, : 2 * lag, None], side), (side, 0))
    win_fraction = dictionary.wins[atom_index] / dictionary.wins.sum()
    return Panel(image, f"atom {atom_index}: {win_fraction:.1%}")


def _make_relation_panel(dictionary: AtomDictionary, relation: AtomRelation, side: int) -> Panel:
    """Return a panel of 3×3 patches: the predicted atom in the centre, its context around it."""
    image = Image.new("RGB", (3 * side, 3 * side), "#d8d8d4")
    patches = zip([*relation.offsets, (0, 0)], [*relation.contexts, relation.atom], strict=True)
    for (dx, dy), atom_index in patches:
        x, y = (1 + dx) * side, (1 + dy) * side
        image.paste(_render_atom(dictionary, atom_index, side), (x, y))
        colour = CONTEXT_COLOUR if dx or dy else FILLED_COLOUR
        ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), None, colour, 2)
    context_label = "+".join(map(str, relation.contexts))
    label = f"{context_label}→{relation.atom} {relation.confidence:.0%} of {relation.support}"
    return Panel(image, label)


def draw_sheet(store: Store[AtomsHeader], options: SheetOptions) -> Image.Image:
    """Return a sheet of every atom in `store`, then of relations and of exemplars.

    Each of the last two gets up to `options.item_count` / 2 rows, rounded up.
    """
    dictionary = read_dictionary(store)
    side = max(16, options.panel_size // 4)
    max_panel_count = -(-options.item_count // 2) * COLUMN_COUNT
    relations = islice(RelationTable(dictionary.counts).iter_ranked(), max_panel_count)
    atom_panels = [
        _make_atom_panel(dictionary, atom_index, side * 3 // 2)
        for atom_index in range(dictionary.atom_count)
    ]
    relation_panels = [_make_relation_panel(dictionary, relation, side) for relation in relations]
    sheet = draw_grid(
        [*wrap_panels(atom_panels, COLUMN_COUNT), *wrap_panels(relation_panels, COLUMN_COUNT)]
    )
    exemplar_panels = [
        Panel(
            fit_to_square(Image.fromarray(exemplar.pixels), 3 * side),
            f"real pixels: {exemplar.name}",
        )
        for exemplar in dictionary.exemplars[:max_panel_count]
    ]
    if not exemplar_panels:
        return sheet
    return stack_images([sheet, draw_grid(wrap_panels(exemplar_panels, COLUMN_COUNT))])
