"""A memory's pictures as input for `copies`, with the file metadata that ranks the originals."""

import os

from cliste_cli.copies.gallery import GalleryEntry
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.source_files import SourceFileInfo, to_filesystem_path
from cliste_cli.picture import OriginalInfo


def build_gallery_entries(memory: MemoryReader) -> dict[int, GalleryEntry]:
    """Return an entry for each picture in `memory`, by picture id.

    A file that symbolic links reach several times gets one entry: that of its real path if the
    memory has it, and otherwise the first.
    """
    gallery_entries: dict[int, GalleryEntry] = {}
    ids_by_real_path: dict[str, int] = {}
    for picture_id, entry in memory.enumerate_entries():
        gallery_entries[picture_id] = gallery_entry = _build_gallery_entry(entry)
        if recorded_path := gallery_entry.original.path:
            path = to_filesystem_path(recorded_path)
            real_path = os.path.realpath(path)
            earlier_id = ids_by_real_path.setdefault(real_path, picture_id)
            if earlier_id == picture_id:
                continue
            if str(path) == real_path:
                ids_by_real_path[real_path] = picture_id
                del gallery_entries[earlier_id]
            else:
                del gallery_entries[picture_id]
    return gallery_entries


def _build_gallery_entry(entry: PictureEntry) -> GalleryEntry:
    """Return the gallery entry for `entry`. It has a path only if the file is unchanged."""
    if not (source := SourceFileInfo.from_json(entry.origin)):
        return GalleryEntry(entry.name, entry.content, OriginalInfo(entry.width, entry.height))
    current_stat = source.read_current_stat()
    size, mtime_ns, _ = source.file_stat
    # The page suffix keeps a script from deleting a whole file because of one duplicate page.
    path = f"{source.path}#page={source.page_number}" if source.page_number else source.path
    is_unchanged = current_stat and (current_stat.size, current_stat.mtime_ns) == (size, mtime_ns)
    original = OriginalInfo(source.width, source.height, path if is_unchanged else None)
    extra_digest = source.digest if source.is_animated else source.alpha_digest
    return GalleryEntry(
        entry.name, entry.content, original, size, mtime_ns, extra_digest, source.capture_time
    )
