"""Builds LSNet's ONNX graph from its weights, so that a model file never has to hold a program.

The graph computes what `rfwarden.learn.lsnet.LSNet` does in evaluation mode. At these sizes most operators cost more
to dispatch than to compute, so scales and shifts are folded into neighbouring weights.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Tensors

OPSET = 20  # the first with Gelu
IR_VERSION = 9  # the format of that opset; onnx's own default can be newer than ONNX Runtime reads
EPSILON = 1e-5  # torch's default in every norm


def build_graph(architecture: Architecture, weights: Tensors) -> bytes:
    """A serialised ONNX model from `images` (n, C, S, S) to `logits` (n, classes) and `embeddings` (n, widths[3])."""
    builder = _Builder(weights, batch_norm=architecture.norm == "batch")
    size = architecture.image_size
    maps = "images"
    for stem in (0, 1):
        maps = builder.stem(maps, f"stems.{stem}", size // (2 << stem))
    for stage, depth in enumerate(architecture.depths):
        side = size // (4 << stage)
        if stage:
            maps = builder.downsample(maps, f"downsamples.{stage - 1}", side)
        for block in range(depth):
            maps = builder.block(maps, f"stages.{stage}.{block}", side)
    pooled = builder.reduce("ReduceMean", maps, 2, 3)
    graph = builder.graph
    if architecture.side_inputs:
        graph.input.append(helper.make_tensor_value_info("side", TensorProto.FLOAT, ("n", architecture.side_inputs)))
        pooled = builder.node(
            "Concat", pooled, builder.node("Gelu", builder.linear("side", *builder.layer("side"))), axis=1
        )
    embeddings = builder.node("Gelu", builder.linear(pooled, *builder.layer("embedding")), output="embeddings")
    builder.linear(embeddings, *builder.layer("head"), output="logits")

    classes, width = weights["head.weight"].shape
    for ports, name, shape in (
        (graph.input, "images", (architecture.input_channels, size, size)),
        (graph.output, "logits", (classes,)),
        (graph.output, "embeddings", (width,)),
    ):
        ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", *shape)))
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    return model.SerializeToString()


class _Builder:
    """Each method appends operators and returns the name of their result. `name` is a prefix of weights' names."""

    def __init__(self, weights: Tensors, batch_norm: bool) -> None:
        self.graph = GraphProto(name="lsnet")
        self._weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self._batch_norm = batch_norm
        self._integers: dict[tuple[int, ...], str] = {}

    def stem(self, maps: str, name: str, side: int) -> str:
        maps = self.conv(maps, self._weights[f"{name}.conv.weight"], stride=2)
        for layer in (1, 2):
            maps = self.depthwise(maps, f"{name}.depthwise{layer}")
            maps = self.node("Gelu", self.group_norm(maps, *self.layer(f"{name}.norm{layer}"), side))
        return maps

    def downsample(self, maps: str, name: str, side: int) -> str:
        kernel = self._weights[f"{name}.conv.weight"]
        scale, shift = self.affine(f"{name}.norm")
        if self._batch_norm:
            return self.conv(maps, kernel * scale[:, None, None, None], shift, stride=2)
        return self.group_norm(self.conv(maps, kernel, stride=2), scale, shift, side)

    def block(self, maps: str, name: str, side: int) -> str:
        branch = self.attention(self.depthwise(maps, f"{name}.depthwise"), f"{name}.attention")
        scale, shift = self.affine(f"{name}.norm")
        if not self._batch_norm:
            branch = self.group_norm(branch, np.ones_like(scale), np.zeros_like(shift), side)
        weight, bias = self.layer(f"{name}.expand")
        branch = self.node("Gelu", self.conv(branch, (weight * scale)[:, :, None, None], bias + weight @ shift))
        weight, bias = self.layer(f"{name}.project")
        return self.node("Add", maps, self.conv(branch, weight[:, :, None, None], bias))

    def attention(self, maps: str, name: str) -> str:
        channels = self.node("Add", self.reduce("ReduceMax", maps, 2, 3), self.reduce("ReduceMean", maps, 2, 3))
        scale, shift = self.affine(f"{name}.channel_norm")
        if self._batch_norm:
            channels = self.node("Add", self.node("Mul", channels, scale), shift)
        else:
            channels = self.layer_norm(channels, scale, shift)
        gates = [self.node("Sigmoid", channels)]
        peak, mean = self.reduce("ReduceMax", maps, 1), self.reduce("ReduceMean", maps, 1)
        for gate, axis in (("rows", 2), ("columns", 1)):
            profile = self.node("Add", self.reduce("ReduceMax", peak, axis), self.reduce("ReduceMean", mean, axis))
            gates.append(self.axis_gate(profile, f"{name}.{gate}"))
        return self.node("Mul", maps, self.node("Unsqueeze", self.node("Sum", *gates), self.integers(2, 3)))

    def axis_gate(self, profile: str, name: str) -> str:
        hidden = self.node("Gelu", self.linear(profile, *self.layer(f"{name}.lift")))
        scale, shift = self.affine(f"{name}.norm")
        weight, bias = self.layer(f"{name}.mix")
        if self._batch_norm:
            weight, bias = weight * scale, bias + weight @ shift
        else:
            hidden = self.layer_norm(hidden, scale, shift)
        return self.node("Sigmoid", self.linear(hidden, weight, bias))

    def layer(self, name: str) -> tuple[Floats, Floats]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def affine(self, name: str) -> tuple[Floats, Floats]:
        """A norm's scale and shift for each channel. In evaluation, BatchNorm is no more than these."""
        scale, shift = self.layer(name)
        if not self._batch_norm:
            return scale, shift
        scale = scale / np.sqrt(self._weights[f"{name}.running_var"] + EPSILON)
        return scale, shift - scale * self._weights[f"{name}.running_mean"]

    def group_norm(self, maps: str, scale: Floats, shift: Floats, side: int) -> str:
        # With one group this is a layer norm, which is a single kernel where GroupNormalization expands to many.
        shape = (len(scale), side, side)
        return self.layer_norm(maps, *(np.broadcast_to(term[:, None, None], shape) for term in (scale, shift)))

    def layer_norm(self, values: str, scale: Floats, shift: Floats) -> str:
        return self.node("LayerNormalization", values, scale, shift, axis=1, epsilon=EPSILON)

    def depthwise(self, maps: str, name: str) -> str:
        kernel = self._weights[f"{name}.weight"]
        return self.conv(maps, kernel, groups=len(kernel))

    def conv(self, maps: str, kernel: Floats, *bias: Floats, stride: int = 1, groups: int = 1) -> str:
        pads = [kernel.shape[2] // 2] * 4
        return self.node("Conv", maps, kernel, *bias, pads=pads, strides=[stride, stride], group=groups)

    def linear(self, vectors: str, weight: Floats, bias: Floats, output: str = "") -> str:
        return self.node("Gemm", vectors, weight, bias, transB=1, output=output)

    def reduce(self, operator: str, values: str, *axes: int) -> str:
        return self.node(operator, values, self.integers(*axes), keepdims=0)

    def integers(self, *values: int) -> str:
        if values not in self._integers:
            self._integers[values] = self._constant(np.array(values, dtype=np.int64))
        return self._integers[values]

    def node(self, operator: str, *inputs: str | Floats, output: str = "", **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item.astype(np.float32)) for item in inputs]
        output = output or f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
