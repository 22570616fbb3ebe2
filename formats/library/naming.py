"""Allocating a unique picture name to each file that `sync` stores."""

from collections.abc import Iterable
from itertools import count
from pathlib import PurePosixPath

from cliste_cli.formats.library.scan import ScannedFile
from cliste_cli.formats.media.listing import format_page_name


def strip_page_suffix(picture_name: str, page_number: int) -> str:
    """Return `picture_name` without the suffix that `format_page_name` adds for `page_number`."""
    return "".join(picture_name.rsplit(f"#{page_number}", 1)) if page_number else picture_name


class NameAllocator:
    """Allocates names below `prefix`. `used_names` has those of pictures and multi-page files."""

    def __init__(self, prefix: str, used_names: Iterable[str]) -> None:
        self.prefix = f"{PurePosixPath(prefix)}/" if PurePosixPath(prefix).parts else ""
        self.used_names = set(used_names)

    def get_default_name(self, file: ScannedFile) -> str:
        """Return the name that `encode` would give `file`."""
        return self.prefix + file.relative_path

    def allocate_name(self, file: ScannedFile, page_numbers: Iterable[int] = ()) -> str:
        """Reserve and return an unused name for `file`, and reserve those of its `page_numbers`.

        If the default name is in use, ancestor directories are prepended one by one, and after
        those a number.
        """
        name = file.relative_path
        ancestor_names = list(PurePosixPath(file.root_directory).parts[1:])
        counter = count(2)
        page_numbers = {0, *page_numbers}  # 0 gives the file's own name
        while not self.used_names.isdisjoint(
            page_names := {format_page_name(self.prefix + name, number) for number in page_numbers}
        ):
            name = (
                f"{ancestor_names.pop()}/{name}"
                if ancestor_names
                else f"{next(counter)}/{file.relative_path}"
            )
        self.used_names |= page_names
        return self.prefix + name
