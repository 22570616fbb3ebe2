"""The forecaster: a pretrained U-Net that outputs flow corrections and mixture weights per cell.

It has three levels of 32 channels, each half the size of the one before. OpenCV runs it, because
importing torch takes longer than predicting a second of video. examples/forecaster trains it.
"""

from importlib.resources import files

import cv2
import numpy as np

from cliste_cli.video.planes import Plane

# A network holds its input and intermediate buffers, so concurrent calls each need their own.
# Thread-local storage would not be reused, because each predictor step starts a new thread.
_idle_networks: list[cv2.dnn.Net] = []


def load_shipped_network(network_name: str) -> cv2.dnn.Net:
    """Return a new instance of the ONNX model `network_name` in the package's `shipped` data."""
    model_bytes = (files("cliste_cli") / "shipped" / f"{network_name}.onnx").read_bytes()
    return cv2.dnn.readNetFromONNX(np.frombuffer(model_bytes, np.uint8))


def run_network(network: cv2.dnn.Net, features: Plane) -> Plane:
    """Return the output maps of `network` for one input `features` (feature, height, width)."""
    network.setInput(features[None])
    return np.asarray(network.forward()[0])


def run_forecaster(features: Plane) -> Plane:
    """Return the outputs (output, height, width) for `features` (feature, height, width).

    The coefficients of each flow correction come first, then the candidates' mixture weights.
    Safe to call from several threads.
    """
    try:
        network = _idle_networks.pop()
    except IndexError:
        network = load_shipped_network("forecaster")
    outputs = run_network(network, features)
    _idle_networks.append(network)
    return outputs
