"""cliste from Python: every command as a function, and a memory's percepts as complex tensors.

Pictures are paths, NumPy arrays, Pillow images, tensors or binary file objects. Only the functions
that run a codec or handle tensors import torch.

>>> with open_memory("memory.zarr") as memory:
...     (answer,) = memory.search(memory.readback("cat.png")[40:120, 90:170])
>>> answer.hits[0].name
'cat.png'
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cliste_cli.arguments import validate_arguments
from cliste_cli.continual.report import Limits
from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath, InMemoryPicture, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.jobs import atoms_learn as _atoms_learn
from cliste_cli.jobs import bind as _bind
from cliste_cli.jobs import bundle as _bundle
from cliste_cli.jobs import complete as _complete
from cliste_cli.jobs import continue_ as _continue
from cliste_cli.jobs import copies as _copies
from cliste_cli.jobs import cue_retrieve as _cue_retrieve
from cliste_cli.jobs import encode as _encode
from cliste_cli.jobs import forget as _forget
from cliste_cli.jobs import info as _info
from cliste_cli.jobs import merge as _merge
from cliste_cli.jobs import predict_video as _predict_video
from cliste_cli.jobs import readback as _readback
from cliste_cli.jobs import score as _score
from cliste_cli.jobs import sheet as _sheet
from cliste_cli.jobs import sync as _sync
from cliste_cli.jobs import synth as _synth
from cliste_cli.jobs import train as _train
from cliste_cli.jobs.cluster import on_cluster
from cliste_cli.jobs.create import create_memory
from cliste_cli.parallel import limit_blas_threads
from cliste_cli.picture import Pixels
from cliste_cli.synth.cues import Damage
from cliste_cli.synth.room import Room
from cliste_cli.video.controls import Controls
from cliste_cli.video.predictor import Predictor, Step
from cliste_cli.visual_memory import VisualMemory, open_memory, read_single_picture
lazy from cliste_cli.vsa.algebra import bind, bundle, compare, random_keys, unbind

__all__ = [
    "Controls",
    "Damage",
    "DamageError",
    "InputError",
    "Limits",
    "PictureOptions",
    "Room",
    "Shard",
    "VisualMemory",
    "append",
    "bind",
    "bind_latents",
    "bundle",
    "bundle_pictures",
    "compare",
    "complete",
    "continue_",
    "copies",
    "create",
    "encode",
    "find_events",
    "forget",
    "info",
    "inpaint",
    "learn_atoms",
    "list_pictures",
    "merge",
    "on_cluster",
    "open_memory",
    "predict_frames",
    "predict_video",
    "random_keys",
    "read_pictures",
    "readback",
    "score",
    "score_hits",
    "search",
    "sheet",
    "sync",
    "synth_cues",
    "synth_plain",
    "synth_room",
    "synth_text",
    "synth_worlds",
    "train",
    "unbind",
    "verify",
]


def _export_job[**P, T](job: Callable[P, T]) -> Callable[P, T]:
    """Return `job` with the argument checks and the BLAS thread limit that its command has."""
    return limit_blas_threads(validate_arguments(job))


def _collect_results[**P, T](job: Callable[P, Iterator[T]]) -> Callable[P, list[T]]:
    """Return the generator function `job` as a function that returns a list."""

    @functools.wraps(job)
    def run_job(*args: P.args, **kwargs: P.kwargs) -> list[T]:
        return list(job(*args, **kwargs))

    return run_job


create = _export_job(create_memory)
append = functools.partial(create, append=True)
sync = _export_job(_sync.sync_directories)
copies = _export_job(_copies.find_copies)
search = _export_job(_collect_results(_cue_retrieve.search_memory))
readback = _export_job(_readback.read_back_pictures)
encode = _export_job(_encode.encode_to_latents)
bind_latents = _export_job(_bind.bind_latents)
bundle_pictures = _export_job(_bundle.bundle_pictures)
learn_atoms = _export_job(_atoms_learn.learn_atom_dictionary)
complete = _export_job(_complete.complete_pictures)
predict_video = _export_job(_predict_video.predict_video)
find_events = _export_job(_predict_video.find_events)
score = _export_job(_collect_results(_score.score_pictures))
train = _export_job(_train.train_codec)
continue_ = _export_job(_continue.continue_training)
forget = _forget.forget_pictures
merge = _merge.merge_stores
info = _info.describe_store
list_pictures = _info.list_pictures
verify = _info.verify_store
score_hits = _score.score_hits
sheet = _export_job(_sheet.create_sheet)
synth_cues = _export_job(_synth.synthesise_cues)
synth_plain = _export_job(_synth.synthesise_plain_pictures)
synth_room = _export_job(_synth.synthesise_room_video)
synth_text = _export_job(_synth.synthesise_text_pages)
synth_worlds = _export_job(_synth.synthesise_world_scenes)


@validate_arguments
def read_pictures(
    pictures: PictureInput, reading: PictureOptions = DEFAULT_PICTURE_OPTIONS
) -> dict[str, Pixels]:
    """Return `pictures` by name as upright sRGB (height, width, 3), composited over white."""
    sources = reading.open_sources(pictures)
    pixels_by_name = {picture.name: picture.pixels for picture in sources}
    sources.input_errors.raise_unless_skipped()
    return pixels_by_name


def inpaint(
    picture: AnyPath | InMemoryPicture, mask: PictureInput | None = None, **options: Any
) -> Pixels:
    """Return `picture` as sRGB (height, width, 3), filled where `mask` is white or its alpha is 0.

    `options` are the keywords of `complete`.
    """
    source = replace(read_single_picture(picture, should_hide_transparent=True), name="picture")
    with TemporaryDirectory() as directory:
        result = complete(source, Path(directory, "out.zarr"), mask=mask, **options)
        return read_single_picture(result).pixels


@validate_arguments
def predict_frames(
    frames: Iterable[InMemoryPicture], controls: Controls | None = None
) -> Iterator[Step]:
    """Yield the predictor's `Step` for each of `frames`, under `controls`.

    Each frame is copied, so the caller may reuse its buffer.
    """
    predictor = Predictor(controls or Controls())
    for frame in frames:
        yield predictor.step(read_single_picture(frame).pixels.copy())
