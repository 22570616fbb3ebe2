"""Loads the weights of the shipped networks that run in NumPy."""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray


@cache
def load_shipped_layers(network_name: str) -> list[NDArray[np.float32]]:
    """Return the layers of `network_name`, each (inputs + 1, outputs) with the bias last."""
    with (files("cliste_cli") / "shipped" / f"{network_name}.npz").open("rb") as file:
        return [layer.astype(np.float32) for layer in np.load(file).values()]
