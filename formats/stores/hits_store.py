"""The hits store: a pictures store of the cues, with a table of verdicts and one of hits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cliste_cli.formats.batch.rows import Row
from cliste_cli.formats.storage.arrays import Array, to_string_array, write_array
from cliste_cli.formats.storage.collection import PictureRecord, open_segments
from cliste_cli.formats.storage.collection_writer import CollectionWriter
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores import pictures_store
from cliste_cli.formats.stores.pictures_store import PicturesHeader
from cliste_cli.picture import Picture
from cliste_cli.retrieval.hits import Answer, CandidateReport, Hit, Verdict


@dataclass(frozen=True, kw_only=True)
class HitsHeader(PicturesHeader):
    kind = "hits"
    memory: str  # the memory's path, relative to the directory that holds this store


def write_hits(directory: Path, cue_answers: Iterable[tuple[Picture, Answer]]) -> CollectionWriter:
    """Write `cue_answers` into the empty staging `directory`, and return the cues' collection."""
    answers: list[Answer] = []

    def iter_records() -> Iterator[PictureRecord]:
        for cue, answer in cue_answers:
            answers.append(answer)
            yield pictures_store.to_record(cue)

    cues = CollectionWriter(directory, pictures_store.LAYOUT)
    cues.extend(iter_records(), is_resumable=False)
    write_answers(directory, answers)
    return cues


def write_answers(directory: Path, answers: Sequence[Answer]) -> None:
    """Write the verdicts and the hits of `answers` as arrays in `directory`."""
    hits = [hit for answer in answers for hit in answer.hits]
    boxes = [(hit.x, hit.y, hit.width, hit.height) for hit in hits]
    for name, values, dimensions in [
        ("cues", to_string_array([answer.cue for answer in answers]), ("cue",)),
        ("verdicts", to_string_array([answer.verdict.value for answer in answers]), ("cue",)),
        ("counts", np.array([len(answer.hits) for answer in answers], np.int32), ("cue",)),
        ("names", to_string_array([hit.name for hit in hits]), ("hit",)),
        ("boxes", np.array(boxes, np.int32).reshape(-1, 4), ("hit", "x_y_width_height")),
        ("scores", np.array([hit.score for hit in hits], np.float64), ("hit",)),
        ("mirrored", np.array([hit.mirrored for hit in hits], bool), ("hit",)),
        ("matches", np.array([hit.match for hit in hits], bool), ("hit",)),
        ("corners", _to_float_array([hit.corners for hit in hits], 4, 2), ("hit", "corner", "x_y")),
        (
            "cue_boxes",
            _to_float_array([hit.cue_box for hit in hits], 4),
            ("hit", "x_y_width_height"),
        ),
        ("changed", _to_float_array([hit.changed for hit in hits]), ("hit",)),
        ("paths", to_string_array([json.dumps(hit.path) for hit in hits]), ("hit",)),
    ]:
        write_array(directory / name, values, dimensions)


def _to_float_array(rows: Sequence[object], *row_shape: int) -> Array:
    """Return `rows` as one (len(rows), *row_shape) array, with NaN for a row that is None."""
    filled = [np.full(row_shape, np.nan) if row is None else row for row in rows]
    return np.array(filled, np.float64).reshape(-1, *row_shape)


def read_answers(store: Group) -> list[Answer]:
    """Return the answers in the hits `store`, in the order of its cues."""

    def read_rows(*array_names: str) -> Iterable[tuple[Any, ...]]:
        return zip(*(store.read_array(name).tolist() for name in array_names), strict=True)

    rows = read_rows("names", "boxes", "scores", "mirrored")
    hits: Iterator[Hit] = (
        Hit(name, x, y, width, height, score, is_mirrored)
        for name, (x, y, width, height), score, is_mirrored in rows
    )
    if has_details := "matches" in store.member_names:  # format version 1 lacks these arrays
        details = read_rows("matches", "corners", "cue_boxes", "changed", "paths")
        hits = map(_add_details, hits, details, strict=False)
    answers = [
        Answer(cue, Verdict(verdict), [next(hits) for _ in range(hit_count)])
        for cue, verdict, hit_count in read_rows("cues", "verdicts", "counts")
    ]
    for answer in answers:
        if not has_details and answer.verdict is Verdict.match:
            answer.hits[0] = replace(answer.hits[0], match=True)
    return answers


def _add_details(hit: Hit, row: tuple[Any, ...]) -> Hit:
    corners, box, changed = (None if np.isnan(value).any() else value for value in row[1:4])
    return replace(
        hit,
        match=row[0],
        corners=corners and tuple(map(tuple, corners)),
        cue_box=box and tuple(map(int, box)),
        changed=changed,
        path=json.loads(row[4]),
    )


def read_cues(store: Store[HitsHeader]) -> Iterator[Picture]:
    """Yield the cue pictures of the hits `store`."""
    for segment in open_segments(store):
        for record in segment.iter_records(pictures_store.LAYOUT):
            yield pictures_store.from_record(record, record.entry.name)


def iter_answer_rows(answers: Iterable[Answer], as_json: bool) -> Iterator[Row]:
    """Yield one object for each of `answers` if `as_json`, and otherwise one row for each hit,
    with its own verdict. An answer that has `candidates` gets one row for each of those."""
    for answer in answers:
        record = asdict(answer)
        if answer.candidates is None:
            del record["candidates"]
        if as_json:
            yield record
            continue
        if answer.candidates is None:
            rows = record["hits"] or [dict.fromkeys(Hit.__dataclass_fields__)]
        else:
            rows = record["candidates"] or [dict.fromkeys(CandidateReport.__dataclass_fields__)]
        listed = answer.hits if answer.candidates is None else answer.candidates
        verdicts = [answer.get_hit_verdict(hit) for hit in listed] or [answer.verdict]
        for rank, (verdict, row) in enumerate(zip(verdicts, rows, strict=True), 1):
            yield {"cue": answer.cue, "verdict": verdict.value, "rank": rank, **row}
