"""The atoms store: a learned `AtomDictionary` and its exemplars. See man/stores/atoms.txt."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from cliste_cli.atoms.dictionary import AtomDictionary, Exemplar
from cliste_cli.formats.storage.arrays import ArrayWriter, to_string_array, write_array
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import Store, open_store

# Each key is both an array's name on disk and an attribute of `AtomDictionary`.
ARRAY_DIMENSIONS = {
    "atoms": ("atom", "y", "x", "channel"),
    "wins": ("atom",),
    "counts": ("pair", "first", "second", "atom"),
    "spectra": ("textured_atom", "frequency_y", "frequency_x"),
}


@dataclass(frozen=True, kw_only=True)
class AtomsHeader(Header):
    """The root attributes of an atoms store. Field names are part of the file format."""

    kind = "atoms"
    patch: int  # side of an atom, in pixels
    scales: int  # number of scales at which patches were sampled
    capacity: int  # maximum number of atoms
    atoms: int  # number of atoms in use; they are the first rows of the array `atoms`
    pictures: int  # number of pictures learned from, including those before --from
    exemplars: int = 0  # number of exemplars: rectangles of pixels cut from those pictures
    real_pixels: int = 0  # total area of the exemplars, in pixels


def open_atoms_store(path: PathLike[str] | str) -> Store[AtomsHeader]:
    """Open and return the atoms store at `path`."""
    return open_store(Path(path), AtomsHeader)


def read_dictionary(store: Store[AtomsHeader]) -> AtomDictionary:
    """Read and return the dictionary in `store`, including its exemplars."""
    arrays = {name: store.read_array(name) for name in ARRAY_DIMENSIONS}
    header = store.header
    exemplars = _read_exemplars(store) if header.exemplars else []
    return AtomDictionary(
        header.scales, picture_count=header.pictures, exemplars=exemplars, **arrays
    )


def write_dictionary(
    directory: Path, dictionary: AtomDictionary, skipped: dict[str, str]
) -> AtomsHeader:
    """Write the arrays of `dictionary` into `directory` and return the store's header.

    `skipped` maps the name of each skipped input file to its error message.
    """
    for name, dimensions in ARRAY_DIMENSIONS.items():
        write_array(directory / name, getattr(dictionary, name), dimensions, compress=True)
    if dictionary.exemplars:
        _write_exemplars(directory, dictionary.exemplars)
    return AtomsHeader(
        patch=dictionary.patch_size,
        scales=dictionary.scale_count,
        capacity=dictionary.capacity,
        atoms=dictionary.atom_count,
        pictures=dictionary.picture_count,
        exemplars=len(dictionary.exemplars),
        real_pixels=sum(exemplar.pixels.size // 3 for exemplar in dictionary.exemplars),
        skipped=skipped,
    )


def _read_exemplars(store: Store[AtomsHeader]) -> list[Exemplar]:
    names = store.read_array("exemplar_names").tolist()
    boxes = store.read_array("exemplar_boxes").tolist()
    all_pixels = store.read_array("exemplar_pixels")
    exemplars = []
    offset = 0
    for name, (x, y, width, height) in zip(names, boxes, strict=True):
        pixels = all_pixels[offset : offset + width * height]
        exemplars.append(Exemplar(name, x, y, pixels.reshape(height, width, 3)))
        offset += width * height
    return exemplars


def _write_exemplars(directory: Path, exemplars: list[Exemplar]) -> None:
    names = [exemplar.name for exemplar in exemplars]
    boxes = [(exemplar.x, exemplar.y, *exemplar.pixels.shape[1::-1]) for exemplar in exemplars]
    write_array(directory / "exemplar_names", to_string_array(names), ["exemplar"])
    write_array(directory / "exemplar_boxes", np.array(boxes, np.int64), ("exemplar", "box"))
    pixel_writer = ArrayWriter(directory / "exemplar_pixels", ("pixel", "rgb"), compress=True)
    for exemplar in exemplars:
        pixel_writer.append(exemplar.pixels.reshape(-1, 3))
    pixel_writer.close()
