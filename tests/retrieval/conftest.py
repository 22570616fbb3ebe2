"""Fixtures for the tests of the search's stages."""

import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.thumbnail import make_thumbnail


@pytest.fixture(scope="session")
def build_index():
    """A function from named pixel arrays to an index of one segment, with ids in that order."""

    def index_pictures(**pixels_by_name):
        pictures = [Picture(name, pixels) for name, pixels in pixels_by_name.items()]
        return SearchIndex([IndexSegment.from_pictures(pictures)])

    return index_pictures


@pytest.fixture(scope="session")
def photo_index(build_index):
    """An index in which the coffee cup has id 0 and the cat has id 1."""
    return build_index(coffee=skimage.data.coffee(), cat=skimage.data.chelsea())


@pytest.fixture(scope="session")
def make_alignment():
    """A function from a cue's and a reference's pixels to their alignment."""

    def align_pixels(cue_pixels, reference_pixels, homography=None):
        cue = Cue(Picture("", np.ascontiguousarray(cue_pixels)))
        homography = np.eye(3) if homography is None else homography
        return Alignment(cue, make_thumbnail(reference_pixels).luma, homography)

    return align_pixels
