"""The attributes of a store's root group: a typed header for its kind, and its provenance."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import msgspec

from cliste_cli.formats.batch.shards import Shard

FORMAT_VERSION = 2  # written to new stores; every earlier version is still read
type Attributes = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Header:
    """The base class of headers, whose field names are stored as attributes.

    Each kind of store has a subclass. A field that older stores lack needs a default.
    """

    kind: ClassVar[str]
    default_repair_hint: ClassVar[str] = ""  # how to repair a corrupt store of this kind
    skipped: dict[str, str] = field(default_factory=dict)  # bad file's name → error message

    @property
    def repair_hint(self) -> str:
        """The advice to append to this store's corruption errors."""
        return self.default_repair_hint

    @property
    def member_names(self) -> list[str]:
        """The members that the root metadata must list, even if their files are lost."""
        return []


@dataclass(frozen=True)
class Provenance:
    """The job that created a store. The field names are stored as attributes."""

    command: str  # the command line, or "JOB, from Python"
    options: Attributes
    inputs: dict[str, str]  # an input's role, such as "codec" → its `JobInput.identity`
    call: str  # `JobSpec.identity`, by which a repeated job is recognised
    shard: Shard | None = None


def to_attributes(record: Any) -> Attributes:
    """Return the dataclass `record` as JSON values, omitting fields left at a default of None."""
    optional_names = {spec.name for spec in fields(record) if spec.default is None}
    values: Attributes = msgspec.to_builtins(record)
    return {
        name: value
        for name, value in values.items()
        if value is not None or name not in optional_names
    }


def build_root_attributes(header: Header, provenance: Provenance) -> Attributes:
    """Return the fields of `header` and `provenance`, with the kind and the format version."""
    format_attrs = {"kind": header.kind, "format_version": FORMAT_VERSION}
    return to_attributes(header) | format_attrs | to_attributes(provenance)
