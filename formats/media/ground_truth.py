"""Reading the ground truth of generated cues, from a pictures store or a directory."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_file
from cliste_cli.formats.media.listing import NOTES_FILE_NAME
from cliste_cli.formats.storage.store import is_store, open_store
from cliste_cli.formats.stores.pictures_store import PictureAnnotations
from cliste_cli.retrieval.hits import Hit


def read_ground_truth(paths: Iterable[Path]) -> dict[str, Hit]:
    """Return the expected hit by cue name, from those of `paths` that have ground truth."""
    expected_hits: dict[str, Hit] = {}
    for path in paths:
        if is_store(path):
            expected_hits |= open_store(path).parse_attributes(PictureAnnotations).truth or {}
        elif is_file(notes_path := path / NOTES_FILE_NAME):
            try:
                annotations = msgspec.json.decode(notes_path.read_bytes(), type=PictureAnnotations)
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{notes_path}: expected the JSON that synth cues writes ({error}); remove it"
                ) from error
            expected_hits |= annotations.truth or {}
    return expected_hits
