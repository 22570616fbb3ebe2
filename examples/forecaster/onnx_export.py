"""Export of the forecaster's weights as the ONNX model that cliste_cli.video.network runs.

The graph is built by hand because it differs from the trained module: it downsamples by bilinear
resizing, which equals average pooling only at the even sizes that training uses.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


def export_onnx(layers: Sequence[NDArray[np.float32]], output_path: Path) -> None:
    """Write the U-Net with the weights `layers` to `output_path`, for any height and width.

    Each layer has the shape (kernel rows × kernel columns × inputs + 1, outputs), and its last row
    is the bias.
    """
    nodes: list[onnx.NodeProto] = []
    constants: list[TensorProto] = []
    feature_count, channel_count = len(layers[0]) - 1, layers[0].shape[1]

    # Each of these functions returns the name of the tensor that it adds to the graph.
    def add_constant(array: NDArray[Any]) -> str:
        name = f"constant_{len(constants)}"
        constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def add_node(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_convolution(maps: str, index: int) -> str:
        weights, bias = layers[index][:-1], layers[index][-1]
        input_count = channel_count if index else feature_count
        side = round((len(weights) / input_count) ** 0.5)
        kernel = weights.reshape(side, side, input_count, -1).transpose(3, 2, 0, 1)
        parameters = add_constant(kernel), add_constant(bias)
        return add_node("Conv", maps, *parameters, kernel_shape=[side] * 2, pads=[side // 2] * 4)

    def add_residual_layer(maps: str, index: int) -> str:
        return add_node("Add", maps, add_node("Relu", add_convolution(maps, index)))

    def add_resize(maps: str, divisor: int) -> str:
        shape = add_node("Div", fine_shape, add_constant(np.array([1, 1, divisor, divisor])))
        return add_node("Resize", maps, "", "", shape, mode="linear")

    fine = add_node("Relu", add_convolution("features", 0))
    fine_shape = add_node("Shape", fine)
    middle = add_residual_layer(add_resize(fine, 2), 1)
    coarse = add_residual_layer(add_residual_layer(add_resize(middle, 4), 2), 3)
    middle = add_residual_layer(add_node("Add", middle, add_resize(coarse, 2)), 4)
    fine = add_residual_layer(add_node("Add", fine, add_resize(middle, 1)), 5)
    ports = ("features", feature_count), (add_convolution(fine, 6), layers[6].shape[1])
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, count, "height", "width"])]
        for name, count in ports
    )
    graph = helper.make_graph(nodes, "forecaster", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), output_path)
