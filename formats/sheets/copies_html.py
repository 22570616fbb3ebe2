"""A self-contained HTML report for reviewing groups of copies. All names and paths are escaped."""

import base64
import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from cliste_cli.copies.pairs import CopyPair, CopyRelation
from cliste_cli.errors import attach_filename_to_errors
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import escape_control_characters, format_count
from cliste_cli.formats.sheets.copies import (
    RELATION_COLOURS,
    PreviewReader,
    group_pairs_by_first,
    iter_pair_groups,
)
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Box

MAX_THUMBNAIL_SIDE = 320  # pixels
JPEG_QUALITY = 70
RELATION_DESCRIPTIONS = {
    CopyRelation.identical: "the same pixels",
    CopyRelation.copy: "resized, turned or saved again",
    CopyRelation.part: "lies within the first",
    CopyRelation.edited: "some of it differs",
    CopyRelation.overlap: "they share a part",
}


def write_html_report(path: Path, memory: MemoryReader, pairs: Sequence[CopyPair]) -> None:
    """Write a report of `pairs`, which are sorted by group, to `path`.

    The thumbnails are decoded from `memory` and embedded in the file.
    """
    with (
        attach_filename_to_errors(path),
        path.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(_HtmlReport(memory, pairs).iter_fragments())


def _escape_text(value: object) -> str:
    return escape(escape_control_characters(str(value)))


def _read_shipped_text(filename: str) -> str:
    return (files("cliste_cli") / "shipped" / filename).read_text("utf-8")


class _HtmlReport:
    """Renders the report. Each thumbnail is embedded once, as the CSS class p<index>."""

    def __init__(self, memory: MemoryReader, pairs: Sequence[CopyPair]) -> None:
        self.title = f"Copies in {memory.store.path.resolve().name}"
        self.pairs = pairs
        self.previews = PreviewReader(memory) if pairs else None
        self.thumbnail_names: list[str] = []  # the pictures to embed
        self.thumbnail_indices: dict[str, int] = {}  # picture name → index in `thumbnail_names`
        # Identical pairs come first, so that their second picture reuses the first's thumbnail.
        for pair in sorted(pairs, key=lambda pair: pair.relation is not CopyRelation.identical):
            self._add_thumbnail(pair.first)
            if pair.relation is CopyRelation.identical:
                self.thumbnail_indices.setdefault(pair.second, self.thumbnail_indices[pair.first])
            else:
                self._add_thumbnail(pair.second)

    def _add_thumbnail(self, name: str) -> None:
        if name not in self.thumbnail_indices:
            self.thumbnail_indices[name] = len(self.thumbnail_names)
            self.thumbnail_names.append(name)

    def iter_fragments(self) -> Iterator[str]:
        """Yield the HTML document in pieces, so that the thumbnails are never all in memory."""
        script, groups = _read_shipped_text("copies.js"), list(iter_pair_groups(self.pairs))
        script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
        yield f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}; script-src 'sha256-{script_hash}'">
<title>{_escape_text(self.title)}</title>
<style>{_read_shipped_text("copies.css")}
"""
        for relation, colour in RELATION_COLOURS.items():
            yield f".{relation} {{ --colour: {colour} }}\n"
        names = self.thumbnail_names
        thumbnails = track_progress(
            map_parallel(self._encode_thumbnail, names), len(names), "picture"
        )
        for index, data in enumerate(thumbnails):
            yield f".p{index} {{ background-image: url(data:image/jpeg;base64,{data}) }}\n"
        yield f"</style></head><body><header><h1>{_escape_text(self.title)}</h1>\n"
        summary = f"{format_count(len(self.pairs), 'pair')} in {format_count(len(groups), 'group')}"
        yield f"<p>{summary}.</p>\n"
        for relation, description in RELATION_DESCRIPTIONS.items():
            if pair_count := sum(pair.relation is relation for pair in self.pairs):
                checkbox = f'<input type="checkbox" name="relation" value="{relation}" checked>'
                caption = f"<b>{pair_count} {relation}</b>: {description}"
                yield f'<label class="{relation}">{checkbox} {caption}</label>\n'
        yield "</header><main>\n"
        for group in groups:
            yield f"<section><h2>Group {group[0].group}</h2>\n"
            yield from map(self._render_row, group_pairs_by_first(group))
            yield "</section>\n"
        yield f"""</main><footer hidden>
<label for="marked">Marked files. This page deletes nothing.</label>
<textarea id="marked" readonly rows="4"></textarea></footer>
<script>{script}</script></body></html>
"""

    def _encode_thumbnail(self, name: str) -> str:
        """Return a JPEG thumbnail of the picture `name`, in base64."""
        assert self.previews
        image, buffer = self.previews.read_image(name), io.BytesIO()
        image.thumbnail((MAX_THUMBNAIL_SIDE, MAX_THUMBNAIL_SIDE))
        image.save(buffer, "JPEG", quality=JPEG_QUALITY)
        return base64.b64encode(buffer.getvalue()).decode()

    def _render_row(self, pairs: Sequence[CopyPair]) -> str:
        """Return figures for the `first` picture that all `pairs` share, then for each `second`."""
        first_boxes = [(pair.first_box, pair.relation) for pair in pairs]
        figures = [self._render_figure(pairs[0].first, pairs[0].first_path, "first", first_boxes)]
        for pair in pairs:
            boxes = [(pair.second_box, pair.relation)]
            figures.append(self._render_figure(pair.second, pair.second_path, pair.relation, boxes))
        return f'<div class="row">{"".join(figures)}</div>\n'

    def _render_figure(
        self, name: str, path: str | None, role: str, boxes: Iterable[tuple[Box, CopyRelation]]
    ) -> str:
        """Return a picture's <figure>. `role` is "first" or a relation.

        `boxes` are in the original's pixels. One that covers the whole picture is not outlined.
        """
        assert self.previews
        width, height, _ = self.previews.get_original(name)
        outlines = "".join(
            f'<rect class="{relation}" x="{x}" y="{y}" width="{box_width}" height="{box_height}"/>'
            for (x, y, box_width, box_height), relation in dict.fromkeys(boxes)
            if (box_width, box_height) != (width, height)
        )
        checkbox = f'<input type="checkbox" name="mark" value="{_escape_text(path or name)}">'
        return f"""<figure class="{role}"><svg class="p{self.thumbnail_indices[name]}" role="img"
 aria-label="{_escape_text(name)}" viewBox="0 0 {width} {height}">{outlines}</svg>
<figcaption><b>{role}</b> {width}×{height}<label>{checkbox} {_escape_text(name)}</label>
<small>{_escape_text(path or "")}</small></figcaption></figure>"""
