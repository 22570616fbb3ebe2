"""Opening a store: a root group with a kind, a format version, a header and its provenance."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import overload

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.batch.file_types import is_directory, is_file, path_exists
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.group import (
    Group,
    open_group,
)
from cliste_cli.formats.storage.header import FORMAT_VERSION, Header, Provenance
from cliste_cli.formats.storage.staging import recover_interrupted_swap


@dataclass(frozen=True)
class Store[H: Header](Group):
    """A root group, with its attributes parsed."""

    header: H
    provenance: Provenance

    @property
    def kind(self) -> str:
        """The kind of store, such as "memory" or "codec"."""
        return str(self.attrs["kind"])

    @property
    def paths(self) -> list[Path]:
        """The store's path, as the `JobInput` protocol requires."""
        return [self.path]


def is_store(path: Path) -> bool:
    """Return whether `path` has a zarr.json or is a .zarr directory, without validating it."""
    return os.path.lexists(path / METADATA_FILENAME) or (
        path.suffix == ".zarr" and is_directory(path)
    )


@overload
def open_store(path: Path, /) -> Store[Header]: ...
@overload
def open_store[H: Header](path: Path, /, *header_types: type[H]) -> Store[H]: ...
def open_store(path: Path, /, *header_types: type[Header]) -> Store[Header]:
    """Return the store at `path`, which must have the kind of one of `header_types`.

    Without `header_types`, any kind is accepted, and only the fields of `Header` are parsed. This
    takes no lock, and finishes the root swap of a killed writer if there is one.
    """
    try:
        root = _open_root_group(path)
    except DamageError as error:
        repair_hints = (
            f"; if it is a {header_type.kind}, {header_type.default_repair_hint}"
            for header_type in header_types
            if header_type.default_repair_hint
        )
        raise DamageError(f"{error}{''.join(repair_hints)}") from error
    kind, version = root.attrs.get("kind"), root.attrs.get("format_version")
    if version is None:
        raise InputError(f"{path}: only a part of a store; give the directory that holds it")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: format version {version} is too new (expected 1 to {FORMAT_VERSION}); "
            "upgrade cliste to read it"
        )
    types_by_kind = {header_type.kind: header_type for header_type in header_types}
    types_by_kind = types_by_kind or {str(kind): Header}
    if kind not in types_by_kind:
        expected_kinds = " or ".join(types_by_kind)
        raise InputError(f"{path}: a store of kind {kind}; give one of kind {expected_kinds}")
    header = root.parse_attributes(types_by_kind[kind])
    provenance = root.parse_attributes(Provenance)
    return Store(path, root.attrs, header, provenance, repair_hint=header.repair_hint)


def _open_root_group(path: Path) -> Group:
    if not path_exists(path):
        raise InputError(f"{path}: no such store")
    if not is_file(path / METADATA_FILENAME):
        recover_interrupted_swap(path)
    if is_file(path / METADATA_FILENAME):
        return open_group(path)
    error_type = DamageError if is_store(path) else InputError
    raise error_type(f"{path}: not a cliste store, or its {METADATA_FILENAME} is missing")


def get_shipped_path(name: str) -> Path:
    """Return the path of the store `name` that is installed with the package."""
    return Path(str(files("cliste_cli") / "shipped" / name))
