"""Writing pictures to a command's output: a pictures store, a single file or a directory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Protocol

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_directory, is_file, path_exists
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.media.listing import NOTES_FILE_NAME, PICTURE_SUFFIXES
from cliste_cli.formats.media.saving import FORMATS_BY_SUFFIX, require_output_format, save_picture
from cliste_cli.formats.storage.collection import open_segments
from cliste_cli.formats.storage.collection_writer import CollectionWriter
from cliste_cli.formats.storage.files import remove_path
from cliste_cli.formats.storage.header import Header, to_attributes
from cliste_cli.formats.storage.output import (
    OutputSpec,
    check_output_files,
    open_staging_area,
    publish_files,
    publish_store,
    stage_file,
    stage_store,
)
from cliste_cli.formats.storage.staging import ChecksumManifest, StagingArea
from cliste_cli.formats.storage.store import Store, is_store, open_store
from cliste_cli.formats.stores import pictures_store
from cliste_cli.formats.stores.pictures_store import PictureAnnotations, PicturesHeader
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Picture


class SavablePicture(Protocol):
    """A picture that writes its own file, because it may hold more than 8-bit sRGB."""

    @property
    def name(self) -> str:
        """The picture's name."""

    @property
    def area(self) -> int:
        """The pixel count."""

    def to_picture(self) -> Picture:
        """Return the picture as 8-bit sRGB, for a pictures store."""

    def save(self, path: Path) -> None:
        """Write the picture to `path`, in the format of its suffix."""


# Produces the pictures with the given names, in order. It omits those whose input is a bad file.
type PictureProducer = Callable[[list[str]], Iterable[Picture | SavablePicture]]


def assign_file_names(names: Iterable[str], should_keep_format: bool = False) -> dict[str, str]:
    """Return a distinct relative file path by picture name, for each of `names`.

    The suffix is replaced by .png. With `should_keep_format`, a suffix that can be written stays.
    Where paths would collide, ignoring case, .png is appended to the whole name instead. Raises
    `InputError` if they still collide, or a name would lie outside the output directory.
    """
    file_names = {}
    for name in names:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name or "\0" in name:
            raise InputError(f"{name!r}: this name would lie outside the output directory")
        should_keep_suffix = should_keep_format and path.suffix.lower() in FORMATS_BY_SUFFIX
        file_names[name] = str(path if should_keep_suffix else path.with_suffix(".png"))
    extended_names: set[str] = set()
    parents = {PurePosixPath(file_name.casefold()).parent for file_name in file_names.values()}
    directories = Counter(
        {str(directory) for parent in parents for directory in (parent, *parent.parents)}
    )
    while True:
        use_counts = Counter(map(str.casefold, file_names.values())) + directories
        colliding_names = {
            name for name, file_name in file_names.items() if use_counts[file_name.casefold()] > 1
        } - extended_names
        if not colliding_names:
            break
        file_names |= {name: f"{PurePosixPath(name)}.png" for name in colliding_names}
        extended_names |= colliding_names
    for file_name, name_count in Counter(file_names.values()).items():
        if name_count > 1 or file_name.casefold() in directories:
            raise InputError(
                f"two pictures would need the path {file_name}; write to a .zarr store"
            )
    return file_names


def write_pictures(
    output: OutputSpec,
    names: Sequence[str],
    produce_pictures: PictureProducer,
    input_errors: InputErrorCollector | None = None,
    annotations: PictureAnnotations | None = None,
    all_names: Sequence[str] | None = None,
    should_keep_format: bool = False,
) -> None:
    """Write the pictures `names` to `output`, whose suffix selects a store, a file or a directory.

    Args:
        produce_pictures: Gets only the names that no interrupted run has already staged.
        input_errors: Collects the bad files of `produce_pictures`. It is checked at the end.
        annotations: Go into a store's header. If they have ground truth, a directory gets them as
            the file `NOTES_FILE_NAME`.
        all_names: The names that `names` were selected from. File names are unique among these.
        should_keep_format: See `assign_file_names`.
    """
    input_errors = input_errors or InputErrorCollector()
    annotations = annotations or PictureAnnotations()
    suffix = output.path.suffix.lower()
    if suffix == ".zarr":
        with stage_store(output, partial(_can_add_pictures, names, produce_pictures)) as staging:
            if staging:
                header = _write_store(
                    output, staging, names, produce_pictures, input_errors, annotations
                )
                publish_store(output, staging, header)
    elif suffix in PICTURE_SUFFIXES and not is_directory(output.path):
        if len(names) != 1:
            raise InputError(
                f"{output.path}: one file for {len(names)} pictures; give -o a directory"
            )
        require_output_format(output.path)
        with stage_file(output) as staged_path:
            pictures = list(produce_pictures(list(names)))
            if not pictures:
                raise InputError(f"{names[0]}: no picture could be produced")
            input_errors.raise_unless_skipped()
            _save_file(pictures[0], staged_path)
    else:
        all_file_names = assign_file_names(all_names or names, should_keep_format)
        file_names = {name: all_file_names[name] for name in names}
        _write_directory(output, file_names, produce_pictures, input_errors, annotations)


def _save_file(picture: Picture | SavablePicture, path: Path) -> None:
    if isinstance(picture, Picture):
        save_picture(picture, path)
    else:
        picture.save(path)


def _can_add_pictures(
    names: Sequence[str], produce_pictures: PictureProducer, store: Store[Header]
) -> bool:
    """Return whether any of `names` that `store` lacks can be produced now."""
    segments = open_segments(open_store(store.path, PicturesHeader))
    stored_names = {entry.name for segment in segments for entry in segment.entries}
    return any(produce_pictures([name for name in names if name not in stored_names]))


def _require_publishable(
    output: OutputSpec, input_errors: InputErrorCollector, written_count: int
) -> dict[str, str]:
    """Return the skipped files' errors by name, or raise if `output` must not be published."""
    if not written_count and not output.job_spec.shard:
        raise InputError("no picture could be produced")
    return input_errors.raise_unless_skipped()


def _write_store(
    output: OutputSpec,
    staging: StagingArea,
    names: Sequence[str],
    produce_pictures: PictureProducer,
    input_errors: InputErrorCollector,
    annotations: PictureAnnotations,
) -> PicturesHeader:
    """Add the pictures that `staging` lacks, and return the header of the finished store."""
    collection = CollectionWriter(staging.path, pictures_store.LAYOUT)
    staged_names = {entry.name for entry in collection.entries}
    pending_names = [name for name in names if name not in staged_names]
    pictures = (
        picture if isinstance(picture, Picture) else picture.to_picture()
        for picture in produce_pictures(pending_names)
    )
    records = map(pictures_store.to_record, pictures)
    collection.extend(track_progress(records, len(pending_names), "picture"))
    skipped = _require_publishable(output, input_errors, len(collection.entries))
    return collection.build_header(PicturesHeader, skipped=skipped, **vars(annotations))


def _write_directory(
    output: OutputSpec,
    file_names: dict[str, str],
    produce_pictures: PictureProducer,
    input_errors: InputErrorCollector,
    annotations: PictureAnnotations,
) -> None:
    """Stage and publish a file for each picture. `file_names` maps picture names to paths."""
    output_directory = output.path
    if is_file(output_directory) or is_store(output_directory):
        raise InputError(
            f"{output_directory}: is a file or a store, not a directory for pictures; "
            "choose another -o"
        )
    shard_suffix = f".{output.job_spec.identity}" if output.job_spec.shard else ""
    with open_staging_area(output, shard_suffix) as staging:
        sidecar_files = [NOTES_FILE_NAME] if annotations.truth else []
        manifest, output_files = ChecksumManifest(staging), [*file_names.values(), *sidecar_files]
        # An earlier run may have been killed while it was publishing.
        published_files = {
            file for file in output_files if manifest.has_matching_digest(output_directory, file)
        }
        check_output_files(
            output,
            [output_directory / file for file in output_files if file not in published_files],
        )
        if path_exists(output_directory):  # its contents may have stricter permissions than it has
            with suppress(OSError):
                staging.path.chmod(0o700)

        def stage_picture(picture: Picture | SavablePicture) -> None:
            file_name = file_names[picture.name]
            temporary_path = staging.scratch_directory / f"{id(picture)}{Path(file_name).suffix}"
            try:
                _save_file(picture, temporary_path)
                staged_path = staging.path / file_name
                staged_path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.replace(staged_path)
                manifest.record_digest(file_name)
            finally:
                remove_path(temporary_path)

        pending_names = [
            name
            for name, file in file_names.items()
            if not (manifest.verify_or_remove_file(file) or file in published_files)
        ]
        results = map_parallel(
            stage_picture, produce_pictures(pending_names), lambda picture: picture.area
        )
        for _ in track_progress(results, len(pending_names), "picture"):
            pass
        staged_files = [file for file in file_names.values() if path_exists(staging.path / file)]
        _require_publishable(output, input_errors, len(staged_files) + len(published_files))
        if annotations.truth:
            annotations_json = json.dumps(to_attributes(annotations), indent=1)
            (staging.path / NOTES_FILE_NAME).write_text(annotations_json)
            manifest.record_digest(NOTES_FILE_NAME)
        publish_files(
            output, staging.path, [*staged_files, *sidecar_files], is_shared=bool(shard_suffix)
        )
