"""Finds the stored source of a damaged picture, and warps it onto that picture."""

from dataclasses import dataclass
from pathlib import Path

from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.picture import Mask, Picture, Pixels
from cliste_cli.retrieval.cue import MIN_CUE_SIDE
from cliste_cli.retrieval.matching.reference_fill import fit_source
from cliste_cli.retrieval.pipeline import SearchOptions, run_pipeline

MAX_SOURCE_CANDIDATES = 4  # matching pictures that are decoded and tried in turn


@dataclass(frozen=True)
class RetrievedSource:
    name: str
    pixels: Pixels  # the source's readback, in the picture's pose and colours
    coverage_mask: Mask  # the pixels that the source covers; the picture may extend past its edge


class SourceRetriever:
    """Searches the memory at `memory_path`, and decodes its percepts on `device`."""

    def __init__(self, memory_path: Path, device: str = "auto") -> None:
        self.memory, self.device = MemoryReader(memory_path), device
        self.index = self.memory.index

    def retrieve_source(self, picture: Picture) -> RetrievedSource | None:
        """Return the first match for `picture` that agrees with all its visible pixels, if any."""
        if min(picture.pixels.shape[:2]) < MIN_CUE_SIDE:
            return None
        # The damaged picture may itself be stored, which must not end the search for its source.
        search = run_pipeline(self.index, picture, SearchOptions(), should_use_digest=False)
        for match in search.decision.matches[:MAX_SOURCE_CANDIDATES]:
            name, homography = self.index.get_name(match.picture_id), match.alignment.homography
            (source,) = self.memory.decode_pictures([name], device=self.device)
            if fitted := fit_source(picture, source.pixels, homography, search.thresholds):
                return RetrievedSource(name, *fitted)
        return None
