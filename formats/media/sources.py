"""Listing and streaming the pictures of a PICTURES argument: files, directories, stores, arrays."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from pathlib import Path, PurePosixPath

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.decoding import is_picture_file, read_header, read_picture
from cliste_cli.formats.media.in_memory import convert_to_picture
from cliste_cli.formats.media.input_types import (
    FileContent,
    InMemoryPicture,
    PictureInput,
    iter_picture_inputs,
)
from cliste_cli.formats.media.listing import (
    ListedFile,
    decode_file_name,
    format_page_name,
    get_suffix,
    list_files,
    summarise_ignored_files,
    validate_file_name,
    validate_input_file,
    validate_prefix,
)
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.storage.collection import Segment, open_segments
from cliste_cli.formats.storage.digests import compute_digest, compute_file_digest
from cliste_cli.formats.storage.store import is_store, open_store
from cliste_cli.formats.stores import pictures_store
from cliste_cli.parallel import map_parallel_if_large
from cliste_cli.picture import Picture

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PictureSource:
    """The location of one picture: a page of a file, a row of a segment, or an object in memory."""

    name: str
    path: Path  # of the file or store; for an object in memory, its name without the prefix
    size: tuple[int, int]  # both sides in pixels, in either order
    index: int = 0  # of the page, or of the row in `segment`
    segment: Segment | None = None  # of a pictures store
    picture: Picture | None = field(default=None, compare=False)  # `in_memory_input`, converted
    in_memory_input: InMemoryPicture | None = field(default=None, compare=False)
    content: FileContent | None = field(default=None, compare=False)  # replaces the file at `path`

    @property
    def file(self) -> Path | FileContent:
        """The file to decode."""
        return self.content or self.path

    @property
    def area(self) -> int:
        """The pixel count."""
        return self.size[0] * self.size[1]

    def compute_identity(self) -> str:
        """Return a digest of the file, the segment, or the pixels and mask in memory."""
        if self.picture:
            record = pictures_store.to_record(self.picture)
            return compute_digest(
                [record.entry.content, sha256(record.arrays["hidden"].data).hexdigest()]
            )
        if self.content:
            return sha256(self.content.data).hexdigest()
        return self.segment.group.identity if self.segment else compute_file_digest(self.path)


type PictureFileReader = Callable[  # the signature of `read_picture`
    [Path | FileContent, str, DecodeOptions, int, tuple[int, int]], Picture
]


class PictureSources:
    """The pictures that a job was given. Construction reads headers; iteration decodes files.

    An entry is a listed file, a row of a store or an object in memory. Shards divide the entries,
    and `items` has a `PictureSource` for each page of this shard's entries.

    Args:
        input_errors: Collects the bad files, which are then omitted.
        prefix: A directory name to prepend to each picture's name.
        shard: The part of `pictures` to read, by default all.
        should_rename_conflicts: Name a picture by its absolute path if its name is already in use,
            instead of raising `InputError`.
    """

    def __init__(
        self,
        pictures: PictureInput,
        decode_options: DecodeOptions | None = None,
        input_errors: InputErrorCollector | None = None,
        prefix: str = "",
        shard: Shard | None = None,
        should_rename_conflicts: bool = False,
    ) -> None:
        self.decode_options = decode_options or DecodeOptions()
        self.input_errors = input_errors or InputErrorCollector()
        self.read_file: PictureFileReader = read_picture  # a caller may replace it
        validate_prefix(prefix)
        self.ignored_suffix_counts: Counter[str] = Counter()  # of the files that are not pictures
        self.skipped_paths: dict[str, Path] = {}  # the bad files found so far, by picture name
        inputs = list(iter_picture_inputs(pictures))
        self.input_paths = [item for item in inputs if isinstance(item, Path)]
        entries = (
            entry for item in inputs for entry in self._list_input(item, PurePosixPath(prefix))
        )
        # Shards divide only the pictures, so that a new log file among them changes no shard.
        self._all_entries = _deduplicate_names(entries, should_rename_conflicts)
        self.shard = shard and replace(shard, whole=_compute_listing_digest(self._all_entries))
        self.input_errors.increase_input_count(len(self._all_entries))
        shard_entries = shard.select_items(self._all_entries) if shard else self._all_entries
        self.items = _deduplicate_names(
            (page for entry in shard_entries for page in self._list_pages(entry)),
            should_rename_conflicts,
        )
        if self.ignored_suffix_counts:
            log.info("ignored %s", summarise_ignored_files(self.ignored_suffix_counts))
        if not (self._all_entries if shard else self.items):
            raise self._build_no_pictures_error()

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Picture]:
        return self.read_pictures(self.items)

    @property
    def names(self) -> list[str]:
        """The names of `items`: the pictures of this shard whose headers are valid."""
        return [source.name for source in self.items]

    @property
    def unsharded_names(self) -> list[str]:
        """`names` and, in a shard, those of all entries. They determine output file names."""
        all_shard_names = [entry.name for entry in self._all_entries] if self.shard else []
        return list(dict.fromkeys([*all_shard_names, *self.names]))

    @property
    def input_names(self) -> list[str]:
        """The names of all inputs, including bad files and those of other shards."""
        return list(dict.fromkeys([*(entry.name for entry in self._all_entries), *self.names]))

    @property
    def paths(self) -> list[Path]:
        """The paths of all input files and stores, including bad ones and those of other shards."""
        return list(
            dict.fromkeys(entry.path for entry in self._all_entries if not _is_in_memory(entry))
        )

    @cached_property
    def identity(self) -> str:
        """A digest of the pictures' names and contents, --bits, and the names of the bad files."""
        identities = [source.compute_identity() for source in self.items]
        return compute_digest(
            [
                self.names,
                identities,
                self.decode_options.significant_bits,
                sorted(self.input_errors.messages),
            ]
        )

    def read_pictures(self, sources: Sequence[PictureSource]) -> Iterator[Picture]:
        """Yield the pictures of `sources`, a subset of `items`. Large files decode in parallel.

        A picture that cannot be decoded goes to `input_errors` instead.
        """
        for segment, group in groupby(sources, lambda source: source.segment):
            if segment:
                sources_by_stored_name = {
                    segment.entries[source.index].name: source for source in group
                }
                for record in segment.iter_records(
                    pictures_store.LAYOUT,
                    [source.index for source in sources_by_stored_name.values()],
                    lambda entry, error: self.input_errors.add(entry.name, error),
                ):
                    name = sources_by_stored_name[record.entry.name].name
                    stored_picture = pictures_store.from_record(record, name)
                    yield convert_to_picture(stored_picture, name, self.decode_options)
            else:
                yield from filter(
                    None,
                    map_parallel_if_large(self._decode_or_skip, group, lambda source: source.area),
                )

    def read_by_name(self, names: Iterable[str]) -> Iterator[Picture]:
        """Return an iterator over the pictures called `names`, omitting bad files."""
        sources_by_name = {source.name: source for source in self.items}
        return self.read_pictures([sources_by_name[name] for name in names])

    def retry_skipped(self, skipped_names: Collection[str]) -> Collection[str]:
        """Decode the `skipped_names` of an earlier run again, and return the names that are bad.

        If none of them is an input's name, as when that run recorded no names, all are decoded.
        """
        has_known_names = not set(self.input_names).isdisjoint(skipped_names)
        sources = [
            source for source in self.items if source.name in skipped_names or not has_known_names
        ]
        deque(self.read_pictures(sources), maxlen=0)  # only the errors are needed
        return self.input_errors.messages

    def _decode_or_skip(self, source: PictureSource) -> Picture | None:
        try:
            return source.picture or self.read_file(
                source.file, source.name, self.decode_options, source.index, source.size
            )
        except InputError as error:
            self.skip(source, error)
            return None

    def skip(self, item: PictureSource | ListedFile, error: InputError) -> None:
        """Record `item` as a bad file. Raises `error` if `item` is the job's only input."""
        self.skipped_paths[item.name] = item.path
        self.input_errors.add(item.name, error)

    def _list_input(
        self, item: Path | tuple[str, InMemoryPicture | FileContent], prefix: PurePosixPath
    ) -> Iterator[PictureSource | ListedFile]:
        if not isinstance(item, Path):
            yield self._list_in_memory(*item, prefix)
        elif is_store(item):
            yield from self._list_store(item, prefix)
        else:
            for file in list_files(item, prefix, self.input_errors):
                if file.is_presumed_picture or is_picture_file(file.path):
                    yield file
                else:
                    self.ignored_suffix_counts[get_suffix(file.name)] += 1

    def _list_in_memory(
        self, key: str, item: InMemoryPicture | FileContent, prefix: PurePosixPath
    ) -> PictureSource:
        """Return the source of `item`. For a `FileContent`, `_list_pages` finds the size later."""
        name = str(prefix / key)
        if isinstance(item, FileContent):
            return PictureSource(name, Path(key), (0, 0), content=replace(item, name=name))
        picture = convert_to_picture(item, name, self.decode_options)
        size = picture.full_size or (picture.pixels.shape[0], picture.pixels.shape[1])
        return PictureSource(name, Path(key), size, picture=picture, in_memory_input=item)

    def _list_store(self, path: Path, prefix: PurePosixPath) -> Iterator[PictureSource]:
        for segment in open_segments(open_store(path, pictures_store.PicturesHeader)):
            for index, entry in enumerate(segment.entries):
                size = entry.height, entry.width
                yield PictureSource(str(prefix / entry.name), path, size, index, segment)

    def _list_pages(self, entry: PictureSource | ListedFile) -> Iterator[PictureSource]:
        """Yield a source for each page of `entry`, or none if its header is bad."""
        if isinstance(entry, PictureSource) and not entry.content:
            yield entry
            return
        path, content = entry.path, entry.content if isinstance(entry, PictureSource) else None
        try:
            if not content:
                validate_input_file(path)
            validate_file_name(path, entry.name)
            header = read_header(content or path, self.decode_options)
        except InputError as error:
            self.skip(entry, error)
            return
        if header.has_extra_frames:
            log.info("%s: has several frames; using the first", path)
        self.input_errors.increase_input_count(len(header.page_sizes) - 1)
        for page_index, size in header.page_sizes.items():
            page_number = page_index + 1 if len(header.page_sizes) > 1 else 0
            yield PictureSource(
                format_page_name(entry.name, page_number), path, size, page_index, content=content
            )

    def _build_no_pictures_error(self) -> InputError:
        """Return an error that includes a cause, since --quiet and the API show no log."""
        if self.input_errors.messages:
            return InputError(
                f"no readable pictures; {next(iter(self.input_errors.messages.values()))}"
            )
        input_label = ", ".join(map(str, self.input_paths[:3])) or "the input"
        ignored_summary = (
            f", only {summarise_ignored_files(self.ignored_suffix_counts)}"
            if self.ignored_suffix_counts
            else ""
        )
        return InputError(f"{input_label}: no readable pictures{ignored_summary}")


def _is_in_memory(entry: PictureSource | ListedFile) -> bool:
    return isinstance(entry, PictureSource) and bool(entry.picture or entry.content)


def _deduplicate_names[EntryT: (PictureSource, PictureSource | ListedFile)](
    entries: Iterable[EntryT], should_rename_conflicts: bool
) -> list[EntryT]:
    """Return `entries` without repeated files. A name conflict renames the later one, or raises."""
    entries_by_name: dict[str, EntryT] = {}
    for entry in entries:
        first_entry = entries_by_name.setdefault(entry.name, entry)
        if first_entry is entry:
            continue
        if _is_in_memory(first_entry) or _is_in_memory(entry):
            raise InputError(f"two pictures are named {entry.name}; give each a unique name")
        if first_entry.path.resolve() == entry.path.resolve():
            continue
        if not should_rename_conflicts:
            raise InputError(
                f"{first_entry.path} and {entry.path} would both be named {entry.name}; "
                "give a directory that contains both, or run once for each with --prefix"
            )
        path = entry.path.absolute()  # unique, because all other names are relative
        name = decode_file_name(str(path / entry.name if is_store(path) else path))
        entries_by_name[name] = replace(entry, name=name)
    return list(entries_by_name.values())


def _compute_listing_digest(entries: Iterable[PictureSource | ListedFile]) -> str:
    """Return a digest of each entry's name and identity. A listed file gives its size and mtime."""
    return compute_digest(
        [
            (
                entry.name,
                entry.read_size_and_mtime()
                if isinstance(entry, ListedFile)
                else entry.compute_identity(),
            )
            for entry in entries
        ]
    )
