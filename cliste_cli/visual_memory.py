"""The Python API's open memory: searches, and percepts as tensors."""

from functools import lru_cache
from itertools import repeat
from numbers import Integral
from os import fspath
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy from torch import Tensor

from cliste_cli import ranges
from cliste_cli.arguments import validate_arguments
from cliste_cli.errors import InputError
from cliste_cli.formats.media.input_types import AnyPath, ArrayLike, InMemoryPicture, PictureInput
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.formats.stores.memory.percepts import StoredBinding
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.cue_retrieve import filter_usable_cues, search_by_pixels
from cliste_cli.parallel import limit_blas_threads
from cliste_cli.picture import Box, Picture, compute_region_grid, to_grid, to_regions
from cliste_cli.retrieval.hits import Answer
from cliste_cli.retrieval.pipeline import SearchOptions
from cliste_cli.vsa.binding import Binding, Vectors
from cliste_cli.vsa.codes import QUANTISATION_NOISE
from cliste_cli.vsa.erasures import restore_percepts
from cliste_cli.vsa.power_binding import REGION_CELLS, PowerBinding
lazy from cliste_cli.codec.network import Codec
lazy from cliste_cli.codec.tiling import decode_latents, encode_pictures

type Hypervector = Tensor  # `NamedTuple` would resolve the lazy import of `Tensor`


class NearestRegion(NamedTuple):
    """The stored region with the highest cosine similarity to a query vector."""

    name: str  # of the picture
    row: int  # in the picture's grid of regions
    column: int
    cosine: float
    percept: Hypervector  # (dim,), under the query's keys


class VisualMemory:
    """A snapshot of a memory, as of the time that it was opened.

    A memory may hold several codecs and bindings, so a method takes the `name` of a picture, or
    `like`, to select those that stored it. `forget` waits until every reader is closed, so use
    `with`, or call `close`.
    """

    def __init__(
        self, memory: MemoryReader, device: str = "auto", powers: PowerBinding | None = None
    ) -> None:
        self._memory, self._device, self._powers = memory, device, powers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the memory's shared lock."""
        self._memory.close()

    @property
    def names(self) -> list[str]:
        """The names of the stored pictures."""
        return self._memory.names

    @validate_arguments
    @limit_blas_threads
    def search(
        self,
        cues: PictureInput,
        *,
        mask: PictureInput | None = None,
        top: Annotated[int, ranges.HIT_COUNT] = 1,
        every: bool = False,
        max_scale: Annotated[float | None, ranges.POSITIVE] = None,
        explain: bool = False,
        reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    ) -> list[Answer]:
        """Return an answer for each of `cues`, ignoring the pixels that are white in `mask`.

        An answer lists the `top` best pictures, or with `every` all matches instead. A copy that
        was resized by a factor above `max_scale` does not match. With `explain`, an answer's
        `candidates` gives the reason for each rejection. `reading` controls the decoding.
        """
        options = SearchOptions(top, every, max_scale, explain)
        sources = reading.open_sources(cues, should_hide_transparent=True)
        errors = sources.input_errors
        masked_cues = sources if mask is None else MaskSet(mask, sources).apply(sources, errors)
        results = search_by_pixels(self._memory, filter_usable_cues(masked_cues, errors), options)
        answers = [answer for _, answer in results]
        errors.raise_unless_skipped()
        return answers

    def retrieve(
        self,
        pixels: InMemoryPicture,
        hidden: ArrayLike | None = None,
        top: Annotated[int, ranges.HIT_COUNT] = 1,
        *,
        explain: bool = False,
    ) -> Answer:
        """Return the answer for the cue `pixels`, ignoring `hidden` (height, width). `top` and
        `explain` are as in `search`."""
        cue = read_single_picture({"cue": pixels}, should_hide_transparent=True)
        cue = cue if hidden is None else cue.hide(_to_array(hidden).astype(bool))
        return self.search(cue, top=top, explain=explain)[0]

    def dim(self, name: str) -> int:
        """Return the number of complex components in each percept of the picture `name`."""
        return self._get_binding(name).dim

    def percepts(self, name: str) -> Tensor:
        """Return the percepts (rows, columns, dim) of the picture `name`, one per region."""
        return _to_tensor(self._read_percepts(name, name))

    def keys(self, name: str) -> tuple[Tensor, Tensor]:
        """Return the channel keys (32, dim) and position keys (64, dim) of the picture `name`.

        If dim is below 2048, there are only dim / 64 channel keys.
        """
        binding = self._get_binding(name)
        channel_keys = binding.compute_channel_keys()
        position_keys = binding.compute_position_keys()
        return _to_tensor(channel_keys), _to_tensor(position_keys)

    def axes(self) -> tuple[Tensor, Tensor]:
        """Return the keys X and Y (dim,). Binding with X^dx ⊙ Y^dy rolls cells right and down.

        Raises `InputError` unless the memory was opened with `keys="powers"`.
        """
        if not self._powers:
            raise InputError('stored keys have no axes: open the memory with keys="powers"')
        x_key, y_key = self._powers.compute_axis_keys()
        return _to_tensor(x_key), _to_tensor(y_key)

    @limit_blas_threads
    def readback(self, name: str, box: Box | None = None) -> Tensor:
        """Return the picture `name` as uint8 (height, width, 3).

        With `box` (left, top, width and height, in stored pixels), only that part is decoded.
        """
        if box is not None:
            if np.shape(box) != (4,) or np.asarray(box).dtype.kind not in "iu":
                raise InputError(f"box={box!r}: must be four integers")
            box = tuple(np.asarray(box).tolist())
            return _to_tensor(self._memory.decode_crop(name, box, self._device))
        (picture,) = self._memory.decode_pictures([name], device=self._device)
        return _to_tensor(picture.pixels)

    def encode(self, pixels: InMemoryPicture, like: str) -> Tensor:
        """Return unquantised percepts (rows, columns, dim) of `pixels`, encoded as `like` was."""
        _, codec_name, _ = self._locate_picture(like)
        picture = read_single_picture(pixels)
        ((_, latents),) = encode_pictures(self._load_codec(codec_name), [(None, picture.pixels)])
        percepts = self._get_binding(like).bind(to_regions(latents))
        return _to_tensor(percepts.reshape(*compute_region_grid(*picture.pixels.shape[:2]), -1))

    def decode(self, percepts: ArrayLike, like: str, erased: ArrayLike | None = None) -> Tensor:
        """Return uint8 pixels of `percepts` (rows, columns, dim), decoded as `like` would be.

        The result is (64 × rows, 64 × columns, 3), but is cropped to the size of `like` if that has
        the same grid. Components that are true in `erased`, which must broadcast to `percepts`, are
        reconstructed from the others.
        """
        entry, codec_name, stored_binding = self._locate_picture(like)
        binding = self._get_binding(like)
        grid, dim = _to_array(percepts), binding.dim
        if grid.shape[2:] != (dim,) or not grid.size:
            raise InputError(f"percepts: expected shape (rows, columns, {dim}), got {grid.shape}")
        vectors = grid.reshape(-1, dim)
        if erased is not None:
            if self._powers:
                raise InputError('erased needs keys="stored": powers have no redundant components')
            erased_mask = _broadcast_erased(_to_array(erased).astype(bool), grid.shape)
            noise = QUANTISATION_NOISE[stored_binding.dtype]
            vectors = restore_percepts(
                stored_binding.keys, vectors, erased_mask.reshape(-1, dim), noise
            )
        latents = to_grid(binding.unbind(vectors), grid.shape[1])
        ((_, pixels),) = decode_latents(self._load_codec(codec_name), [(0, latents)])
        if grid.shape[:2] == compute_region_grid(entry.height, entry.width):
            pixels = pixels[: entry.height, : entry.width]
        return _to_tensor(pixels)

    def at(self, percepts: ArrayLike, x: int, y: int, like: str) -> Tensor:
        """Return the content of cell (`x`, `y`) in each of `percepts` (..., dim).

        `x` and `y` are the column and row within a region, from 0 to 7. The content is
        Σ z[c] · K[c] / √dim, for the cell's latents z and `like`'s channel keys K. It has no
        position key, so it can be compared with any other cell's, and bound to any position.
        """
        if not all(isinstance(value, Integral) and 0 <= value < REGION_CELLS for value in (x, y)):
            raise InputError(f"x={x!r}, y={y!r}: must be integers from 0 to {REGION_CELLS - 1}")
        binding = self._get_binding(like)
        vectors, channel_keys = _to_vectors(percepts, binding.dim), binding.compute_channel_keys()
        unbound = vectors * binding.compute_position_keys()[REGION_CELLS * y + x].conj()
        projected = unbound @ channel_keys.conj().T @ channel_keys / binding.dim
        return _to_tensor(projected.astype(vectors.dtype))

    def clean_up(self, vectors: ArrayLike, like: str) -> list[NearestRegion]:
        """Return the nearest stored region to each of `vectors` (..., dim) under `like`'s keys."""
        binding = self._get_binding(like)
        queries = _to_vectors(vectors, binding.dim).reshape(-1, binding.dim)
        if not (query_norms := np.linalg.norm(queries, axis=1)).all():
            raise InputError("vectors: expected a norm above 0, got a vector of zeros")
        # Binding is unitary, so pictures under any keys can be compared as latents.
        query_latents = binding.unbind(queries / query_norms[:, None]).reshape(len(queries), -1)
        channel_count = 2 * len(binding.compute_channel_keys())
        best_matches = [(-np.inf, "", 0)] * len(queries)  # cosine, picture name and region index
        for picture in self._memory.iter_latents():
            regions = to_regions(picture.latents)
            norms = np.linalg.norm(regions[..., :channel_count].reshape(len(regions), -1), axis=1)
            cosines = query_latents @ regions.reshape(len(regions), -1).T / norms.clip(1e-30)
            matches = zip(
                cosines.max(1).tolist(), repeat(picture.entry.name), cosines.argmax(1).tolist()
            )
            best_matches = list(map(max, best_matches, matches, strict=True))
        read_percepts, nearest_regions = lru_cache(1)(self._read_percepts), []
        for cosine, name, region_index in best_matches:
            grid = read_percepts(name, like)
            row, column = divmod(region_index, grid.shape[1])
            percept = _to_tensor(grid[row, column].copy())
            nearest_regions.append(NearestRegion(name, row, column, cosine, percept))
        return nearest_regions

    def _get_binding(self, name: str) -> Binding | PowerBinding:
        """Return the keys under which the caller sees the percepts of the picture `name`."""
        stored_keys = self._locate_picture(name)[2].keys
        return self._powers or stored_keys

    def _read_percepts(self, name: str, like: str) -> Vectors:
        """Return the percepts (rows, columns, dim) of the picture `name`, under `like`'s keys."""
        stored_keys, binding = self._locate_picture(name)[2].keys, self._get_binding(like)
        grid = self._memory.read_percepts(name)
        if binding is stored_keys:
            return grid
        latents = stored_keys.unbind(grid.reshape(-1, stored_keys.dim))
        return binding.bind(latents).reshape(*grid.shape[:2], -1)

    def _load_codec(self, codec_name: str) -> Codec:
        return self._memory.load_network(self._memory.codecs[codec_name], self._device)

    def _locate_picture(self, name: str) -> tuple[PictureEntry, str, StoredBinding]:
        """Return the entry of the picture `name`, and the codec name and binding that stored it."""
        memory = self._memory
        ((segment, (index,)),) = memory.locate_pictures([name])
        return segment.entries[index], memory.get_codec_name(segment), memory.get_binding(segment)


@validate_arguments
def open_memory(
    path: AnyPath, device: str = "auto", *, keys: Literal["stored", "powers"] = "stored"
) -> VisualMemory:
    """Return the memory at `path`, whose codecs will run on `device`.

    With `keys="powers"`, percepts are converted to and from the position keys X^x ⊙ Y^y.
    """
    powers = PowerBinding() if keys == "powers" else None
    return VisualMemory(MemoryReader(fspath(path)), device, powers)


def read_single_picture(pictures: PictureInput, should_hide_transparent: bool = False) -> Picture:
    """Return the only picture in `pictures`, validated and converted to upright sRGB.

    Transparent pixels are composited over white, unless `should_hide_transparent`.
    """
    sources = DEFAULT_PICTURE_OPTIONS.open_sources(
        pictures, should_hide_transparent=should_hide_transparent
    )
    if len(sources) != 1:
        raise InputError(f"expected one picture, got {len(sources)}")
    decoded = list(sources)
    sources.input_errors.raise_unless_skipped()
    return decoded[0]


def _to_array(values: Any) -> NDArray[Any]:
    return np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)


def _to_vectors(values: ArrayLike, dim: int) -> Vectors:
    """Return `values` as a complex array (..., `dim`), or raise `InputError`."""
    vectors = _to_array(values)
    if vectors.shape[-1:] != (dim,) or not vectors.size:
        raise InputError(f"vectors: expected shape (..., {dim}), got {vectors.shape}")
    if vectors.dtype.kind not in "iufc":
        raise InputError(f"vectors: expected finite numbers, got dtype {vectors.dtype}")
    if not np.isfinite(vectors).all():
        raise InputError("vectors: expected finite numbers, got inf or nan")
    return vectors.astype(np.promote_types(vectors.dtype, np.complex64), copy=False)


def _to_tensor(values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def _broadcast_erased(erased: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        return np.broadcast_to(erased, shape)
    except ValueError as error:
        raise InputError(
            f"erased: expected a shape that broadcasts to {shape}, got {erased.shape}"
        ) from error
