"""The types in which a caller may pass pictures. Importing this loads no third-party library."""

import errno
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from io import BytesIO, Reader
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, cast

lazy from PIL.Image import Image

from cliste_cli.errors import InputError
lazy from cliste_cli.picture import Picture


class ArrayLike(Protocol):
    """A NumPy array or a tensor."""

    def __array__(self) -> Any: ...


@dataclass(frozen=True)
class FileContent:
    """The bytes of a picture file that a caller gave as a file object, and its name in errors."""

    data: bytes
    name: str = ""
    read_error: str = ""  # why the file object could not be read, such as a zip member's bad CRC

    def __str__(self) -> str:
        return self.name

    def open(self, mode: Literal["rb"]) -> BytesIO:
        """Return a new stream of the bytes, as `Path.open` does."""
        if self.read_error:
            raise OSError(errno.EIO, self.read_error)
        return BytesIO(self.data)


type AnyPath = str | PathLike[str]
type PathInput = AnyPath | Iterable[AnyPath]
type InMemoryPicture = Picture | Image | ArrayLike | Reader[bytes] | bytes
# A path is that of a file, a directory or a pictures store.
type PictureInput = (
    AnyPath | InMemoryPicture | Iterable[AnyPath | InMemoryPicture] | Mapping[str, InMemoryPicture]
)


def to_path_list(paths: PathInput) -> list[Path]:
    """Return `paths`, one path or several, as a list. Raises `InputError` for any other type."""
    is_single = _is_path(paths) or hasattr(paths, "read") or not isinstance(paths, Iterable)
    items: list[Any] = [paths] if is_single else list(cast(Iterable[Any], paths))
    for item in items:
        if not _is_path(item):
            raise InputError(f"expected a path, got {type(item).__name__}")
    return list(map(Path, items))


def materialise_pictures(pictures: Any) -> Any:
    """Return `pictures` in a form that can be iterated repeatedly, with file objects read.

    The items of a lazy collection are copied as they arrive, since a producer may reuse one buffer.
    """
    pictures = _read_if_file(pictures)
    if isinstance(pictures, str) or hasattr(pictures, "ndim"):
        return pictures
    materialise = _read_if_file if isinstance(pictures, list | tuple | dict) else _copy_item
    if isinstance(pictures, Mapping):
        return {name: materialise(item) for name, item in pictures.items()}
    return list(map(materialise, pictures)) if isinstance(pictures, Iterable) else pictures


def _read_if_file(item: Any) -> Any:
    """Return bytes or a binary file object as `FileContent`, and any other `item` unchanged."""
    if hasattr(item, "read"):
        try:
            with suppress(AttributeError, OSError):  # an unseekable stream stays at its position
                item.seek(0)
            item = item.read()
        except ValueError as error:  # it is closed, or decodes the bytes as text
            raise InputError(f"expected an open binary file object: {error}") from error
        except MemoryError:
            raise
        except Exception as error:  # each archive module has its own exception types
            return FileContent(b"", read_error=str(error) or type(error).__name__)
        if isinstance(item, str):
            raise InputError("expected an open binary file object, got one in text mode")
    return FileContent(bytes(item)) if isinstance(item, bytes | bytearray) else item


def _copy_item(item: Any) -> Any:
    item = _read_if_file(item)
    if _is_path(item) or isinstance(item, FileContent):
        return item
    if hasattr(item, "detach"):
        return item.detach().clone()
    return item.copy() if hasattr(item, "copy") else deepcopy(item)


def _is_path(item: object) -> bool:
    return isinstance(item, str | PathLike)


def iter_picture_inputs(
    pictures: PictureInput,
) -> Iterator[Path | tuple[str, InMemoryPicture | FileContent]]:
    """Yield each path in `pictures`, and (name, picture) for each picture in memory.

    An array with four axes is a batch of pictures. The name is the key in a mapping, or else
    `Picture.name`, or else made from the item's index.
    """
    pictures = materialise_pictures(pictures)
    if isinstance(pictures, Mapping):
        yield from pictures.items()
        return
    is_single = isinstance(pictures, str) or getattr(pictures, "ndim", 4) != 4
    is_collection = isinstance(pictures, Iterable) and not is_single
    for index, item in enumerate(cast(Iterable[Any], pictures if is_collection else [pictures])):
        if _is_path(item):
            yield Path(item)
        else:
            is_picture = hasattr(item, "pixels")
            yield item.name if is_picture else f"picture-{index:05d}.png", item
