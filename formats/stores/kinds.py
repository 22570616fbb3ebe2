"""The registry of store kinds. A kind's module is imported only when such a store is opened."""

from pathlib import Path
from pkgutil import resolve_name

from cliste_cli.errors import InputError
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import Store, open_store
lazy from cliste_cli.formats.stores.latents_store import LatentsHeader, LatentsReader
lazy from cliste_cli.formats.stores.memory.reader import MemoryReader
lazy from cliste_cli.formats.stores.memory.segments import MemoryHeader

# Kind → "module:class" of its header, relative to this package.
HEADER_TYPES_BY_KIND = {
    "pictures": "pictures_store:PicturesHeader",
    "latents": "latents_store:LatentsHeader",
    "memory": "memory.segments:MemoryHeader",
    "hits": "hits_store:HitsHeader",
    "copies": "copies_store:CopiesHeader",
    "bundle": "bundle_store:BundleHeader",
    "codec": "codec_store:CodecHeader",
    "study": "study_store:StudyHeader",
    "atoms": "atoms_store:AtomsHeader",
    "forecast": "forecast_store:ForecastHeader",
}


def open_typed_store(path: Path) -> Store[Header]:
    """Open the store at `path`, of any kind, and return it with that kind's header."""
    kind = open_store(path).kind
    if kind not in HEADER_TYPES_BY_KIND:
        raise InputError(
            f"{path}: unknown store kind {kind}, expected one of "
            f"{', '.join(HEADER_TYPES_BY_KIND)}; upgrade cliste to read it"
        )
    return open_store(path, resolve_name(f"{__package__}.{HEADER_TYPES_BY_KIND[kind]}"))


def open_encoded_store(path: Path) -> MemoryReader | LatentsReader:
    """Return a reader for the memory or latents store at `path`."""
    kind = open_store(path, MemoryHeader, LatentsHeader).kind
    return MemoryReader(path) if kind == MemoryHeader.kind else LatentsReader(path)
