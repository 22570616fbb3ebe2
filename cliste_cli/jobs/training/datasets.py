"""The datasets of `continue`: new pictures and a memory, split and loaded within size limits."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import PurePosixPath

import numpy as np

from cliste_cli.codec.crops import CropSampler
from cliste_cli.continual.generation import CodecGeneration
from cliste_cli.continual.measurement import CodecLineage, MemorySplit, PictureSplit
from cliste_cli.continual.percept_formats import (
    FixedPerceptFormat,
    PackedPerceptFormat,
    PerceptFormat,
)
from cliste_cli.continual.selection import DevelopmentSet
from cliste_cli.continual.splits import SPLIT_QUOTAS, DataSplit, assign_splits
from cliste_cli.continual.windows import MemoryWindow, crop_central_window
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.media.sources import PictureSource, PictureSources
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.formats.storage.provenance import JobInput
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.memory.packed_percepts import load_shipped_prior
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.source_files import SourceFileInfo, compute_downscale_factor
from cliste_cli.formats.stores.pictures_store import create_entry
from cliste_cli.jobs.training.loop import load_crop_sampler
from cliste_cli.picture import Pixels

WINDOW_SIZES = {  # the maximum side of the central window that is read, in pixels
    DataSplit.training: 1024,  # only for stored pictures; new ones go whole to the crop sampler
    DataSplit.development: 256,
    DataSplit.held_out: 768,
}
MAX_REPLAY_PIXELS = 128_000_000  # per split of the memory; 256 MB of latents
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ContinueInputs:
    """The opened inputs of `continue`."""

    pictures: PictureSources  # the new pictures
    memory: MemoryReader
    base_codec: StoredCodec  # the codec from which training starts
    originals: PictureSources | None  # the memory's original files
    domains: Sequence[PictureSources]  # other pictures, used only for evaluation

    def get_inputs_by_role(self) -> dict[str, JobInput | None]:
        """Return the inputs that determine the trained codec, which are all but `domains`."""
        return {
            "pictures": self.pictures,
            "memory": self.memory,
            "codec": self.base_codec,
            "originals": self.originals,
        }

    def collect_skipped_files(self) -> dict[str, str]:
        """Return the error message of each bad file so far, by name.

        Raises an error if there is a bad file and `--skip-bad` was not given.
        """
        skipped: dict[str, str] = {}
        for sources in filter(None, [self.pictures, self.originals, *self.domains]):
            skipped |= sources.input_errors.raise_unless_skipped()
        return skipped

    @cached_property
    def percept_formats(self) -> dict[str, PerceptFormat]:
        """Return the format in which each of the memory's bindings stores latents, by its name."""
        return {
            name: PackedPerceptFormat(*load_shipped_prior(), binding.stored_packing.quality)
            if binding.stored_packing
            else FixedPerceptFormat(binding.keys, binding.dtype)
            for name, binding in self.memory.bindings.items()
        }

    @property
    def encoding_codecs(self) -> dict[str, StoredCodec]:
        """Return the memory's codecs that are the base codec or its ancestors, oldest first."""
        ancestry = [*self.base_codec.ancestors, self.base_codec.name]
        return {name: self.memory.codecs[name] for name in ancestry if name in self.memory.codecs}


@dataclass(frozen=True)
class InputSplits:
    """The new and stored pictures of each split. Each list has one picture per digest, sorted."""

    pictures: Mapping[DataSplit, list[PictureSource]]
    memories: Mapping[DataSplit, dict[str, list[PictureEntry]]]  # then by encoding codec name
    training_area: int  # pixels in the new training pictures, after any downscaling

    def list_names_by_split(self) -> dict[str, list[str]]:
        """Return the picture names under "SPLIT pictures" and "SPLIT memories", for each split."""
        names = {
            f"{split} pictures": [source.name for source in self.pictures[split]]
            for split in DataSplit
        }
        for split in DataSplit:
            generations = self.memories[split].values()
            names[f"{split} memories"] = [
                entry.name for generation in generations for entry in generation
            ]
        return names


@dataclass(frozen=True)
class TrainingData:
    """The loaded training, development and held-out data of a run."""

    lineage: CodecLineage
    names_by_split: dict[str, list[str]]  # from `InputSplits.list_names_by_split`
    crop_sampler: CropSampler  # the training split of the new pictures
    generations: list[CodecGeneration]  # the training split of the memory
    development: DevelopmentSet
    held_out_pictures: PictureSplit
    held_out_memories: MemorySplit
    domains: list[PictureSplit]


def load_training_data(inputs: ContinueInputs, seed: int, device_name: str) -> TrainingData:
    """Split and read `inputs`, and return them with the codecs loaded on `device_name`.

    The evaluation data is read too, so that no bad input is discovered after training. `seed`
    determines the windows that the crop sampler caches.
    """
    latest_format = inputs.percept_formats[inputs.memory.segments[-1].header.binding]
    encoding_codecs = {
        name: stored_codec.load(device_name)
        for name, stored_codec in inputs.encoding_codecs.items()
    }
    lineage = CodecLineage(inputs.base_codec.load(device_name), encoding_codecs, latest_format)
    splits = _split_inputs(inputs)
    development, held_out = (
        (
            PictureSplit(
                lineage, _read_picture_windows(inputs.pictures, splits.pictures[split], split)
            ),
            MemorySplit(lineage, _read_memory_windows(inputs, splits, split)),
        )
        for split in (DataSplit.development, DataSplit.held_out)
    )
    domains = [
        PictureSplit(lineage, _read_picture_windows(sources, sources.items, DataSplit.held_out))
        for sources in inputs.domains
    ]
    inputs.collect_skipped_files()
    if not (training_items := splits.pictures[DataSplit.training]):
        raise InputError(
            "expected at least 1 new picture to train on, got 0 outside the development and "
            "held-out splits; give more pictures"
        )
    crop_sampler = load_crop_sampler(inputs.pictures, training_items, splits.training_area, seed)
    windows_by_codec = groupby(
        _read_memory_windows(inputs, splits, DataSplit.training),
        lambda window: window.encoding_codec_name,
    )
    generations = [CodecGeneration(lineage, list(windows)) for _, windows in windows_by_codec]
    return TrainingData(
        lineage,
        splits.list_names_by_split(),
        crop_sampler,
        generations,
        DevelopmentSet(*development),
        *held_out,
        domains,
    )


def _split_inputs(inputs: ContinueInputs) -> InputSplits:
    """Assign the stored and the new pictures to splits.

    Each generation is split separately, so its held-out pictures stay held out when later
    generations are added. A new picture that is also in the memory keeps its split from there.
    """
    entries_by_codec = defaultdict[str, list[PictureEntry]](list)
    memory = inputs.memory
    for segment in memory.segments:
        entries_by_codec[memory.get_codec_name(segment)] += segment.entries
    for codec_name in sorted(entries_by_codec.keys() - inputs.encoding_codecs.keys()):
        log.warning(
            "ignoring the percepts of codec %s, which is not an ancestor of codec %s",
            codec_name,
            inputs.base_codec.name,
        )
    stored_splits: dict[str, DataSplit] = {}
    memories = {split: defaultdict[str, list[PictureEntry]](list) for split in DataSplit}
    for codec_name in inputs.encoding_codecs:
        entries = {entry.content: entry for entry in entries_by_codec[codec_name]}
        generation_splits = assign_splits(entries, stored_splits)
        for digest, split in generation_splits.items():
            memories[split][codec_name].append(entries[digest])
        stored_splits |= generation_splits
    sources_by_name = {source.name: source for source in inputs.pictures.items}
    new_pictures = track_progress(inputs.pictures, len(inputs.pictures), "picture")
    new_entries = {entry.content: entry for entry in map(create_entry, new_pictures)}
    pictures: dict[DataSplit, list[PictureSource]] = {split: [] for split in DataSplit}
    training_area = 0
    for digest, split in assign_splits(new_entries, stored_splits).items():
        entry = new_entries[digest]
        pictures[split].append(sources_by_name[entry.name])
        training_area += entry.height * entry.width * (split is DataSplit.training)
    return InputSplits(pictures, memories, training_area)


def _read_picture_windows(
    sources: PictureSources, items: Sequence[PictureSource], split: DataSplit
) -> list[Pixels]:
    """Return the central windows of the first `items`, up to the maximum count of `split`."""
    selected_items = items[: SPLIT_QUOTAS[split].max_count]
    return [
        crop_central_window(picture.pixels, WINDOW_SIZES[split])
        for picture in sources.read_pictures(selected_items)
    ]


def _read_memory_windows(
    inputs: ContinueInputs, splits: InputSplits, split: DataSplit
) -> list[MemoryWindow]:
    """Return the central windows of the stored pictures in `split`, grouped by generation.

    Each generation is truncated once it reaches an equal share of `MAX_REPLAY_PIXELS`. Originals
    are attached, if they were given, except in the training split.
    """
    window_size = WINDOW_SIZES[split]
    generations = splits.memories[split].values()
    entries = []
    for generation in generations:
        cumulative_areas = np.cumsum(
            [min(entry.height, window_size) * min(entry.width, window_size) for entry in generation]
        )
        max_area = MAX_REPLAY_PIXELS / len(generations)
        entries += generation[: 1 + np.searchsorted(cumulative_areas, max_area)]
    formats_by_name = {
        entry.name: inputs.percept_formats[segment.header.binding]
        for segment in inputs.memory.segments
        for entry in segment.entries
    }
    windows = {}
    for stored in inputs.memory.iter_latents([entry.name for entry in entries]):
        name = stored.entry.name
        size = (stored.entry.height, stored.entry.width)
        full_window = MemoryWindow(
            name, *size, stored.latents.astype("f2"), stored.codec_name, formats_by_name[name]
        )
        windows[name] = full_window.crop_centre(window_size)
    if not inputs.originals or split is DataSplit.training:
        return [windows[entry.name] for entry in entries]
    originals: dict[str, Pixels] = {}
    for factor in set(map(compute_downscale_factor, entries)):
        factor_entries = [entry for entry in entries if compute_downscale_factor(entry) == factor]
        originals |= _find_originals(
            _with_downscale_factor(inputs.originals, factor), factor_entries, window_size
        )
    if missing_names := [entry.name for entry in entries if entry.content not in originals]:
        raise InputError(
            f"--originals: no picture has the pixels that were stored as {missing_names[0]}; "
            "add it, or omit --originals to measure drift instead"
        )
    return [replace(windows[entry.name], original=originals[entry.content]) for entry in entries]


def _compute_original_area(entry: PictureEntry) -> int:
    """Return the pixel count of the file behind `entry`, before any downscaling by `sync`."""
    original = SourceFileInfo.from_json(entry.origin) or entry
    return original.height * original.width


def _with_downscale_factor(sources: PictureSources, factor: int) -> PictureSources:
    """Return a shallow copy of `sources` that downscales every picture by `factor`."""
    downscaled = copy(sources)
    downscaled.decode_options = replace(sources.decode_options, downscale_rule=lambda *_: factor)
    return downscaled


def _find_originals(
    originals: PictureSources, entries: Iterable[PictureEntry], window_size: int
) -> dict[str, Pixels]:
    """Return the central window of each of `originals` that matches an entry, by content digest.

    Files with the base name of one of `entries` are read first, so the search usually ends early.
    """
    entries_by_digest = {entry.content: entry for entry in entries}
    windows = dict[str, Pixels]()
    areas = set(map(_compute_original_area, entries_by_digest.values()))
    base_names = {PurePosixPath(entry.name).name for entry in entries_by_digest.values()}
    candidates = [source for source in originals.items if source.area in areas]
    candidates.sort(key=lambda source: PurePosixPath(source.name).name not in base_names)
    for picture in originals.read_pictures(candidates):
        if (digest := create_entry(picture).content) in entries_by_digest:
            windows[digest] = crop_central_window(picture.pixels, window_size)
        if len(windows) == len(entries_by_digest):
            break
    return windows
