"""The sheet of a copies store: rows of related pictures, with their common areas outlined."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from PIL import Image, ImageDraw

from cliste_cli.copies.pairs import CopyPair, CopyRelation
from cliste_cli.formats.sheets.layout import (
    DEFAULT_COLUMN_COUNT,
    MIN_COLUMN_WIDTH,
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    make_text_panel,
)
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.copies_store import CopiesHeader, read_edges
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory_reference import open_referenced_memory
from cliste_cli.picture import Box, OriginalInfo

RELATION_COLOURS = {
    CopyRelation.identical: "#00a838",
    CopyRelation.copy: "#00a838",
    CopyRelation.part: "#1080e0",
    CopyRelation.edited: "#e08000",
    CopyRelation.overlap: "#b040e0",
}
MAX_ROWS_PER_GROUP = 3


class PreviewReader:
    """Reads approximate pictures from `memory` by name, without importing torch."""

    def __init__(self, memory: MemoryReader) -> None:
        self.index = memory.index
        self.memory = memory
        self.picture_ids = {
            entry.name: picture_id for picture_id, entry in memory.enumerate_entries()
        }

    def get_original(self, name: str) -> OriginalInfo:
        """Return the original size and file path of the picture `name`."""
        return self.index.get_original(self.picture_ids[name])

    def read_image(self, name: str) -> Image.Image:
        """Return a preview of the whole picture `name`, at its stored size."""
        picture_id = self.picture_ids[name]
        full_box = 0, 0, *self.index.get_size(picture_id)
        return Image.fromarray(self.memory.decode_preview(picture_id, full_box))


def group_pairs_by_first(pairs: Iterable[CopyPair]) -> list[list[CopyPair]]:
    """Return `pairs` grouped by their `first` picture, in order of appearance."""
    pairs_by_first: dict[str, list[CopyPair]] = {}
    for pair in pairs:
        pairs_by_first.setdefault(pair.first, []).append(pair)
    return list(pairs_by_first.values())


def iter_pair_groups(pairs: Iterable[CopyPair]) -> Iterator[list[CopyPair]]:
    """Return an iterator over the runs of consecutive `pairs` that have the same `group`."""
    return (list(group) for _, group in groupby(pairs, lambda pair: pair.group))


def draw_sheet(store: Store[CopiesHeader], options: SheetOptions) -> Image.Image:
    """Return a sheet of the first `options.item_count` groups in `store`.

    A group gets a row for each picture that is the `first` of a pair, up to `MAX_ROWS_PER_GROUP`.
    """
    all_groups = iter_pair_groups(edge.pair for edge in read_edges(store))
    groups = list(islice(all_groups, options.item_count))
    if not groups:
        return draw_grid([[make_text_panel("nothing is there twice")]])
    with open_referenced_memory(store, options.memory_path) as memory:
        previews = PreviewReader(memory)
        rows = (row for group in groups for row in group_pairs_by_first(group)[:MAX_ROWS_PER_GROUP])
        return draw_grid([_make_row(previews, pairs, options.panel_size) for pairs in rows])


def _make_row(previews: PreviewReader, pairs: Sequence[CopyPair], panel_size: int) -> list[Panel]:
    """Return panels for the `first` picture that all `pairs` share, then for each `second`.

    Pairs that do not fit in `DEFAULT_COLUMN_COUNT` columns are only counted, in a last panel.
    """

    def make_panel(name: str, label: str, boxes: Iterable[tuple[Box, CopyRelation]]) -> Panel:
        if name not in previews.picture_ids:
            return make_text_panel(f"{name}: not in the memory", panel_size)
        image = fit_to_square(previews.read_image(name), panel_size)
        scale = image.width / previews.get_original(name).width
        for (x, y, width, height), relation in boxes:
            right, bottom = max(x, x + width - 1), max(y, y + height - 1)
            corners = [scale * coordinate for coordinate in (x, y, right, bottom)]
            ImageDraw.Draw(image).rectangle(corners, outline=RELATION_COLOURS[relation], width=2)
        return Panel(image, f"{name}: {label}")

    drawn_pairs = pairs[: DEFAULT_COLUMN_COUNT - 1]
    omitted_count = len(pairs) - len(drawn_pairs)
    first_boxes = [
        (pair.first_box, pair.relation)
        for pair in drawn_pairs
        if pair.relation in (CopyRelation.part, CopyRelation.overlap)
    ]
    panels = [make_panel(pairs[0].first, f"group {pairs[0].group}", first_boxes)]
    for pair in drawn_pairs:
        panels.append(make_panel(pair.second, pair.relation, [(pair.second_box, pair.relation)]))
    if omitted_count:
        panels.append(make_text_panel(f"and {omitted_count} more", MIN_COLUMN_WIDTH))
    return panels
