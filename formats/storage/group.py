"""Reading and writing zarr groups whose metadata is verified by digests.

A group lists the digest of each member's metadata, and an array's metadata has the digest of its
data. So a group's checksum identifies everything below it, as in a Merkle tree.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from cliste_cli.errors import DamageError, attach_filename_to_errors
from cliste_cli.formats.batch.file_types import is_file, path_exists
from cliste_cli.formats.storage.arrays import (
    METADATA_FILENAME,
    Array,
    ArrayReader,
    make_corruption_error,
)
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.files import fsync_path
from cliste_cli.formats.storage.header import Attributes
from cliste_cli.formats.storage.pages import PageReader


@dataclass(frozen=True)
class Group:
    """A zarr group whose attributes match their checksum."""

    path: Path
    attrs: Attributes
    repair_hint: str = field(default="", kw_only=True)  # appended to corruption errors

    @property
    def identity(self) -> str:
        """The checksum, which identifies the group's whole content."""
        return str(self.attrs["checksum"])

    @property
    def member_names(self) -> list[str]:
        """The names of the arrays and subgroups that the metadata lists."""
        return list(self.attrs["members"])

    def parse_attributes[T](self, header_type: type[T]) -> T:
        """Return the attributes as the dataclass `header_type`, after validating their types."""
        try:
            return msgspec.convert(self.attrs, header_type)
        except msgspec.ValidationError as error:
            raise DamageError(
                f"{self.path / METADATA_FILENAME}: invalid attributes: {error}"
            ) from error

    def open_subgroup(self, name: str) -> Group:
        """Return the member group `name`, after verifying its metadata."""
        self._read_member_metadata(name)
        return replace(open_group(self.path / name), repair_hint=self.repair_hint)

    def open_array(self, name: str) -> ArrayReader:
        """Return a reader of the member array `name`, after verifying its metadata."""
        is_paged = self._read_member_metadata(name)["attributes"].get("paged")
        return (PageReader if is_paged else ArrayReader)(self.path / name, self.repair_hint)

    def read_array(self, name: str) -> Array:
        """Return all rows of the member array `name`."""
        return self.open_array(name).read()

    def iter_corruption_errors(
        self, member_names: Iterable[str] | None = None
    ) -> Iterator[DamageError]:
        """Read every byte of `member_names` (default: all), and yield an error per corrupt file.

        A name that the group does not list yields an error too.
        """
        for name in self.member_names if member_names is None else member_names:
            try:
                if self._read_member_metadata(name)["node_type"] == "group":
                    yield from self.open_subgroup(name).iter_corruption_errors()
                else:
                    yield from _iter_shard_errors(self.open_array(name))
            except DamageError as error:
                yield error

    def _read_member_metadata(self, name: str) -> Attributes:
        """Return the metadata of the member `name`, which must have the listed digest."""
        path = self.path / name / METADATA_FILENAME
        expected_digest = self.attrs["members"].get(name)
        if not is_file(path) or compute_digest(metadata := _read_bytes(path)) != expected_digest:
            raise make_corruption_error(path, "missing or corrupt", self.repair_hint)
        return dict(json.loads(metadata))


def _read_bytes(path: Path) -> bytes:
    with attach_filename_to_errors(path):
        return path.read_bytes()


def _iter_shard_errors(array: ArrayReader) -> Iterator[DamageError]:
    for start in range(0, len(array), array.rows_per_shard):
        try:
            array.read(start, start + array.rows_per_shard)
        except DamageError as error:
            yield error


def open_group(path: Path) -> Group:
    """Return the group at `path`.

    Raises `DamageError` if its metadata is invalid, and `FileNotFoundError` if that is missing.
    """
    try:
        metadata = json.loads(_read_bytes(path / METADATA_FILENAME))
        attrs = metadata["attributes"]
        if (metadata["zarr_format"], metadata["node_type"]) != (3, "group"):
            raise ValueError("not a zarr 3 group")
        stored_checksum = attrs["checksum"]
        checked_attrs = {key: value for key, value in attrs.items() if key != "checksum"}
        if stored_checksum != compute_digest(checked_attrs):
            raise ValueError("checksum mismatch")
        if any(name != Path(name).name or name == ".." for name in attrs["members"]):
            raise ValueError("a member name points outside the group")
    except (ValueError, KeyError, TypeError) as error:
        raise DamageError(
            f"{path / METADATA_FILENAME}: corrupt, or not written by cliste"
        ) from error
    return Group(path, attrs)


def compute_member_digests(
    path: Path, member_names: Iterable[str], fallback_digests: Mapping[str, str] = {}
) -> dict[str, str]:
    """Return the metadata digest of each of `member_names` in the directory `path`.

    A member that is not in the directory gets its entry of `fallback_digests`, or else "lost".
    """
    metadata_paths = {name: path / name / METADATA_FILENAME for name in sorted(member_names)}
    return {
        name: compute_digest(metadata_path.read_bytes())
        if path_exists(metadata_path)
        else fallback_digests.get(name, "lost")
        for name, metadata_path in metadata_paths.items()
    }


def list_node_names(path: Path) -> list[str]:
    """Return the names of the zarr arrays and groups in the directory `path`."""
    return [metadata_path.parent.name for metadata_path in path.glob(f"*/{METADATA_FILENAME}")]


def write_group_metadata(
    path: Path,
    attrs: Mapping[str, Any],
    member_names: Iterable[str] | None = None,
    fallback_digests: Mapping[str, str] = {},
) -> Group:
    """Atomically write the metadata of the group at `path`, and return the group.

    The digests of `member_names` (default: every node in the directory) and a checksum are added
    to `attrs`. `fallback_digests` has the digests of members that are stored elsewhere.
    """
    path.mkdir(parents=True, exist_ok=True)
    member_digests = compute_member_digests(
        path, list_node_names(path) if member_names is None else member_names, fallback_digests
    )
    # The JSON round trip gives the values from which a reader will compute the checksum.
    stored_attrs = json.loads(json.dumps({**attrs, "members": member_digests}, allow_nan=False))
    stored_attrs.pop("checksum", None)
    stored_attrs["checksum"] = compute_digest(stored_attrs)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": stored_attrs}
    temporary_path = path / f".{METADATA_FILENAME}"
    with temporary_path.open("w") as file:
        json.dump(metadata, file, indent=1)
    fsync_path(temporary_path)
    temporary_path.replace(path / METADATA_FILENAME)
    return Group(path, stored_attrs)
