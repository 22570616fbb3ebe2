"""Incremental learning of a dictionary from a stream of pictures."""

from collections.abc import Iterable

import numpy as np

from cliste_cli.atoms import exemplars, grid, residuals
from cliste_cli.atoms.dictionary import AtomDictionary
from cliste_cli.picture import Picture, Pixels


def learn_dictionary(
    dictionary: AtomDictionary,
    pictures: Iterable[Picture | Pixels],
    seed: int = 0,
    max_exemplar_pixels: int = 0,
) -> AtomDictionary:
    """Update `dictionary` in place from `pictures`, one at a time, and return it.

    With the same `seed`, two successive calls give the same result as one call on all pictures.
    A multiscale dictionary keeps up to `max_exemplar_pixels` of their pixels as exemplars.
    """
    for item in pictures:
        picture = (
            item if isinstance(item, Picture) else Picture(str(dictionary.picture_count), item)
        )
        if dictionary.scale_count == 1:
            grid.learn_atoms(dictionary, picture.pixels)
        else:
            rng = np.random.default_rng([seed, dictionary.picture_count])
            residuals.learn_atoms(dictionary, picture.pixels, rng)
            exemplars.add_exemplars(dictionary, picture, max_exemplar_pixels)
        dictionary.picture_count += 1
    return dictionary
