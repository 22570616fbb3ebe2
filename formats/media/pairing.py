"""Pairing result pictures with their originals, by the rule that names output files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.media.destination import assign_file_names
from cliste_cli.formats.media.input_types import PictureInput
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.storage.store import is_store, open_store
from cliste_cli.formats.stores.kinds import open_encoded_store
from cliste_cli.formats.stores.pictures_store import PicturesHeader
from cliste_cli.picture import Picture

# Reads the pictures with the given names, which must be in the order in which they were listed.
type NamedPictureReader = Callable[[Sequence[str]], Iterable[Picture]]


def open_results(
    results: PictureInput, originals: PictureSources, device: str = "auto"
) -> tuple[list[str], NamedPictureReader]:
    """Return the picture names of `results`, and a function that reads those pictures.

    `results` may also be a memory or a latents store, which is decoded on `device`. The decode
    options and the error collector are those of `originals`.
    """
    input_errors = originals.input_errors
    path = Path(results) if isinstance(results, str | PathLike) else None
    if path and is_store(path) and open_store(path).kind != PicturesHeader.kind:
        store = open_encoded_store(path)
        names = store.names
        input_errors.increase_input_count(len(names))
        return names, partial(
            store.decode_pictures, device=device, on_corruption=input_errors.add_corrupt_entry
        )
    sources = PictureSources(results, originals.decode_options, input_errors)
    return sources.names, sources.read_by_name


def pair_names(original_names: Sequence[str], result_names: Sequence[str]) -> dict[str, str]:
    """Return the original's name for each of `result_names` that has one, in their order.

    A result has one of the `original_names`, or the file name that `assign_file_names` gives it.
    File names take precedence, unless every result has an original's name.
    A single result is paired with a single original whatever their names.
    """
    if len(original_names) == len(result_names) == 1:
        return {result_names[0]: original_names[0]}
    original_by_file = {file: name for name, file in assign_file_names(original_names).items()}
    original_by_result = {name: name for name in original_names}
    if not set(result_names) <= set(original_names):
        original_by_result |= original_by_file
    return {name: original_by_result[name] for name in result_names if name in original_by_result}


def read_pairs(
    originals: PictureSources, read_results: NamedPictureReader, original_by_result: dict[str, str]
) -> Iterator[tuple[Picture, Picture]]:
    """Yield (original, result) for each pair of names in `original_by_result`.

    A pair whose sizes differ goes to `originals.input_errors` instead.
    """
    sources_by_name = {source.name: source for source in originals.items}
    for result in read_results(list(original_by_result)):
        for original in originals.read_pictures([sources_by_name[original_by_result[result.name]]]):
            if original.pixels.shape == result.pixels.shape:
                yield original, result
            else:
                expected_size, result_size = (
                    f"{picture.pixels.shape[1]}×{len(picture.pixels)}"
                    for picture in (original, result)
                )
                message = (
                    f"{original.name}: expected a result of {expected_size}, got {result_size}"
                )
                originals.input_errors.add(original.name, InputError(message))
