"""Codecs on disk: a codec store, or the copy of one that another store embeds.

See man/stores/codec.txt and man/stores/continued.txt for the format.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
lazy from torch.nn import ModuleDict

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import path_exists
from cliste_cli.formats.storage.arrays import Array, write_array
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.files import copy_tree
from cliste_cli.formats.storage.group import Group, write_group_metadata
from cliste_cli.formats.storage.header import Header, to_attributes
from cliste_cli.formats.storage.store import get_shipped_path, open_store
lazy from cliste_cli.codec.device import choose_device
lazy from cliste_cli.codec.network import Codec, CodecArchitecture, CodecComponent, LowRankAdapter
lazy from cliste_cli.formats.stores.tensors import read_tensors, write_tensors

# Limits on a stored architecture, so that corrupt metadata cannot allocate a huge network.
MAX_WIDTH = 1024  # channels
MAX_BLOCKS = 32


@dataclass(frozen=True, kw_only=True)
class CodecSpec:
    """The attributes needed to load a codec, which are all that an embedded copy records.

    Field names are part of the file format.
    """

    codec: str  # the codec's name: a digest of its architecture, weights and ancestors
    ancestors: list[str]  # names of the codecs that its training continued from, oldest first
    architecture: dict[str, int]  # the fields of `CodecArchitecture`
    adapters: list[tuple[str, int]] | None = None  # (ancestor name, rank) of each decoder adapter
    cue_adapters: list[tuple[str, int]] | None = None  # (ancestor name, rank) for the encoder
    tensors: list[tuple[str, list[int]]]  # (name, shape) of each tensor in the array `weights`


@dataclass(frozen=True, kw_only=True)
class CodecHeader(Header, CodecSpec):
    """The root attributes of a codec store."""

    kind = "codec"


class StoredCodec:
    """The codec in a zarr group, usable as a `JobInput`. Only `load` imports torch."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.spec = group.parse_attributes(CodecSpec)
        self.name = self.identity = self.spec.codec
        self.ancestors = self.spec.ancestors
        self.paths = [group.path]

    @property
    def sensitivity(self) -> Array:
        """The relative pixel error from noise in each complex channel: (32,), geometric mean 1."""
        return self.group.read_array("sensitivity")

    @cached_property
    def basis_patterns(self) -> Array:
        """The decoder's linear path, with shape (64, 192).

        Row c holds the 8×8×3 signed values that one unit of latent channel c adds to its cell,
        where black is −0.5 and white is 0.5. It is row c of the principal components `basis`,
        times its standard deviation `spread`, divided by the channel's gain.
        """
        end_offsets = np.cumsum([math.prod(shape) for _, shape in self.spec.tensors])
        flat_tensors = np.split(self.group.read_array("weights"), end_offsets[:-1])
        tensors = dict(zip((name for name, _ in self.spec.tensors), flat_tensors, strict=True))
        try:
            gain = np.exp(tensors["log_gain"].reshape(64, 1), dtype=float)
            basis, spread = tensors["basis"].reshape(192, 192), tensors["spread"].reshape(192, 1)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.group.path}: expected a codec's tensors log_gain (64), basis (192×192) "
                f"and spread (192), got {error!r}"
            ) from error
        patterns: Array = (basis[:64] * (spread[:64] / gain)).astype(np.float32)
        if not np.isfinite(patterns).all():
            raise InputError(
                f"{self.group.path}: expected finite weights, got NaN or infinity; "
                "the codec is unusable"
            )
        return patterns

    def check_can_decode(self, encoding_codec_name: str) -> None:
        """Raise `InputError` unless `encoding_codec_name` names this codec or an ancestor."""
        if encoding_codec_name != self.name and encoding_codec_name not in self.ancestors:
            raise InputError(
                f"{self.group.path}: codec {self.name} does not descend from the encoding codec "
                f"{encoding_codec_name}; omit --codec to decode with that one"
            )

    def load(self, device: str = "auto") -> Codec:
        """Build the network with its adapters and weights, and return it on `device`."""
        architecture = self.spec.architecture
        keys = [field.name for field in fields(CodecArchitecture)]
        if not all(
            key in keys
            and (1 <= value <= MAX_WIDTH if "width" in key else 0 <= value <= MAX_BLOCKS)
            for key, value in architecture.items()
        ):
            raise InputError(
                f"{self.group.path}: expected the architecture keys {keys}, with widths from 1 to "
                f"{MAX_WIDTH} and block counts from 0 to {MAX_BLOCKS}, got {architecture}"
            )
        codec = Codec(CodecArchitecture(**architecture))
        max_rank = codec.architecture.decoder_width
        components: list[tuple[CodecComponent, ModuleDict, list[tuple[str, int]] | None]] = [
            ("decoder", codec.adapters, self.spec.adapters),
            ("encoder", codec.cue_adapters, self.spec.cue_adapters),
        ]
        for component, adapters, adapter_specs in components:
            for ancestor, rank in adapter_specs or ():
                if ancestor not in self.ancestors or not 0 < rank <= max_rank:
                    raise InputError(
                        f"{self.group.path}: expected an adapter of rank 1 to {max_rank} for one "
                        f"of the ancestors {self.ancestors}, got rank {rank} for {ancestor}"
                    )
                adapters[ancestor] = LowRankAdapter(codec, rank, component)
        read_tensors(self.group, codec.state_dict())
        return codec.to(choose_device(device))

    def copy_into(self, directory: Path) -> str:
        """Embed the codec, without its training records, in the store at `directory`.

        Returns the name of the member group. An existing copy is left as it is.
        """
        path = directory / f"codec-{self.name}"
        if not path_exists(path / "zarr.json"):
            for array_name in ("weights", "sensitivity"):
                self.group.read_array(array_name)  # verifies checksums: never copy corrupt data
                copy_tree(self.group.path / array_name, path / array_name)
            write_group_metadata(path, to_attributes(self.spec))
        return path.name


def open_codec(path: PathLike[str] | str | None = None) -> StoredCodec:
    """Return the codec in the store at `path`, by default the one that ships in the package."""
    return StoredCodec(open_store(Path(path or get_shipped_path("codec.zarr")), CodecHeader))


def write_codec(directory: Path, codec: Codec, ancestors: Sequence[str] = ()) -> CodecSpec:
    """Write the arrays of `codec` into `directory` and return the attributes that describe them.

    `ancestors` names the codecs that its training continued from, oldest first.
    """
    layout = write_tensors(directory, codec.state_dict())
    write_array(directory / "sensitivity", codec.sensitivity.detach().cpu().numpy(), ("channel",))
    weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in codec.state_dict().values())
    attrs = {"architecture": asdict(codec.architecture), "ancestors": list(ancestors), **layout}
    for key, adapters in (("adapters", codec.adapters), ("cue_adapters", codec.cue_adapters)):
        if adapters:
            attrs[key] = [[ancestor, adapter.rank] for ancestor, adapter in adapters.items()]
    return CodecSpec(codec=compute_digest([compute_digest(weights), attrs]), **attrs)
