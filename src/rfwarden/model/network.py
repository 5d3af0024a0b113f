"""LSNet for inference: an ONNX graph that is built from the weights and run by ONNX Runtime, without torch.

A model file thus never holds a program. The graph computes what `rfwarden.learn.lsnet.LSNet` does in evaluation mode.
At these sizes most operators cost more to dispatch than to compute, so scales and shifts are folded into weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.architecture import Architecture, Size
from rfwarden.core.arrays import Floats, Tensors

EXPANSION = 4  # Table II of the LSNet paper
# Sixteen images of 64 x 64. Larger batches are no faster, and ONNX Runtime keeps the memory of its largest.
BATCH_PIXELS = 16 * 64 * 64
_OPSET = 20  # the first with Gelu
_IR_VERSION = 9  # the format of that opset; onnx's own default can be newer than ONNX Runtime reads
_EPSILON = 1e-5  # torch's default in every norm

Shape = tuple[int, ...]


class Network:
    """The network with fixed weights. Several threads may call `run` at once; `threads` is how many one call uses.

    Raises ValueError if the weights' names and shapes are not those of `weight_shapes`.
    """

    def __init__(self, architecture: Architecture, weights: Tensors, threads: int = 1) -> None:
        # Imported here so that reading and checking a model file does not pay for loading ONNX.
        import onnxruntime

        if threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.architecture = architecture
        self.classes = (np.shape(weights.get("head.bias", 0)) or (1,))[0]
        require_shapes(weights, weight_shapes(architecture, self.classes))

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3  # errors only
        # A spinning worker takes a core from the detector between bursts.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._direct = weights["head.weight"][:, architecture.widths[3] :]
        graph = build_graph(architecture, weights)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(self, images: Floats, side: Floats | None = None) -> tuple[Floats, Floats]:
        """Return float32 logits (n, classes) and embeddings (n, widths[3]) of images (n, *image_shape).

        The side layer takes the first `side_inputs` columns of `side`, and the head the first `direct_inputs`.
        """
        return self.outputs(images, side)[:2]

    def outputs(self, images: Floats, side: Floats | None = None) -> tuple[Floats, Floats, Floats]:
        """Return what `run` does, and from the same pass the logits (n, classes) with `side` withheld."""
        channels, rows, columns = self.architecture.image_shape
        if images.shape[1:] != (channels, rows, columns):
            needed = f"(n, {channels}, {rows}, {columns})"
            raise ValueError(f"images have shape {images.shape}, and the network needs {needed}")
        logits, image_logits = np.empty((2, len(images), self.classes), np.float32)
        embeddings = np.empty((len(images), self.architecture.widths[3]), np.float32)
        given = {"images": images}
        if self.architecture.side_inputs and side is not None:
            given["side"] = side[:, : self.architecture.side_inputs]
        step = max(BATCH_PIXELS // (rows * columns), 1)
        for start in range(0, len(images), step):
            part = slice(start, start + step)
            batch = {name: np.ascontiguousarray(values[part], dtype=np.float32) for name, values in given.items()}
            logits[part], embeddings[part], image_logits[part] = self._session.run(None, batch)
        if self.architecture.direct_inputs and side is not None:
            logits += side[:, : self.architecture.direct_inputs] @ self._direct.T
        return logits, embeddings, image_logits


def require_shapes(weights: Tensors, expected: dict[str, Shape]) -> None:
    """Raise ValueError unless `weights` have exactly these names and shapes."""
    given = {name: array.shape for name, array in weights.items()}
    if misfits := expected.items() ^ given.items():
        name = min(misfits)[0]
        raise ValueError(f"weight {name} has shape {given.get(name)}, and the network needs {expected.get(name)}")


def weight_shapes(architecture: Architecture, classes: int) -> dict[str, Shape]:
    """Return the name and shape of each array that the graph needs, as `learn.lsnet.export_weights` gives them.

    >>> weight_shapes(Architecture(), classes=7)["head.weight"]
    (7, 128)
    """
    shapes = {}

    def record(name: str, shape: Shape) -> Floats:
        shapes[name] = shape
        return np.ones((1,) * len(shape))  # one element, so that the cost does not grow with the widths

    _Builder(architecture, record).network(classes)
    return shapes


def build_graph(architecture: Architecture, weights: Tensors) -> bytes:
    """Return a serialised ONNX model from `images` (n, *image_shape) to `logits`, `embeddings` and `image_logits`."""
    from onnx import TensorProto, helper, numpy_helper

    def ports(**shapes: Shape) -> list[Any]:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", *shape)) for name, shape in shapes.items()]

    classes = len(weights["head.bias"])
    builder = _Builder(architecture, lambda name, _: weights[name].astype(np.float64))
    builder.network(classes)
    side = ports(side=(architecture.side_inputs,)) if architecture.side_inputs else []
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, [output], **more) for operator, inputs, output, more in builder.nodes],
        "lsnet",
        ports(images=architecture.image_shape) + side,
        ports(logits=(classes,), embeddings=(architecture.widths[3],), image_logits=(classes,)),
        [numpy_helper.from_array(array, name) for name, array in builder.constants.items()],
    )
    model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)])
    return model.SerializeToString()


class _Builder:
    """Lists LSNet's operators, and asks `weight` for each array by name and shape.

    Each method appends operators and returns the name of their result. `name` is a prefix of weights' names, `width`
    a number of channels, and `size` the rows and columns of the feature maps.
    """

    def __init__(self, architecture: Architecture, weight: Callable[[str, Shape], Floats]) -> None:
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self._architecture = architecture
        self._weight = weight
        self._batch_norm = architecture.norm == "batch"

    def network(self, classes: int) -> None:
        architecture, maps = self._architecture, "images"
        widths = architecture.widths
        for stem, inputs in enumerate((architecture.input_channels, widths[0])):
            maps = self.stem(maps, f"stems.{stem}", inputs, widths[0], architecture.map_size(2 << stem))
        for stage, depth in enumerate(architecture.depths):
            size = architecture.map_size(4 << stage)
            if stage:
                maps = self.downsample(maps, f"downsamples.{stage - 1}", widths[stage - 1], widths[stage], size)
            for block in range(depth):
                maps = self.block(maps, f"stages.{stage}.{block}", widths[stage], size)
        self.head(self.reduce("ReduceMean", maps, 2, 3), classes)

    def head(self, pooled: str, classes: int) -> None:
        architecture, joined = self._architecture, pooled
        width, size = architecture.widths[2:]
        if architecture.side_inputs:
            lifted = self.node("Gelu", self.linear("side", *self.layer("side", width, architecture.side_inputs)))
            joined = self.node("Concat", pooled, lifted, axis=1)
        embed, shift = self.layer("embedding", size, 2 * width if architecture.side_inputs else width)
        weight, bias = self.layer("head", classes, size + architecture.direct_inputs)
        embeddings = self.node("Gelu", self.linear(joined, embed, shift), output="embeddings")
        self.linear(embeddings, weight[:, :size], bias, output="logits")  # `Network.outputs` adds the direct inputs
        of_images = self.node("Gelu", self.linear(pooled, embed[:, :width], shift))
        self.linear(of_images, weight[:, :size], bias, output="image_logits")

    def stem(self, maps: str, name: str, inputs: int, width: int, size: Size) -> str:
        maps = self.conv(maps, self.kernel(f"{name}.conv", width, inputs), stride=2)
        for layer in (1, 2):
            maps = self.depthwise(maps, f"{name}.depthwise{layer}", width)
            maps = self.node("Gelu", self.group_norm(maps, *self.layer(f"{name}.norm{layer}", width), size))
        return maps

    def downsample(self, maps: str, name: str, inputs: int, width: int, size: Size) -> str:
        kernel = self.kernel(f"{name}.conv", width, inputs)
        scale, shift = self.affine(f"{name}.norm", width)
        if self._batch_norm:
            return self.conv(maps, kernel * scale[:, None, None, None], shift, stride=2)
        return self.group_norm(self.conv(maps, kernel, stride=2), scale, shift, size)

    def block(self, maps: str, name: str, width: int, size: Size) -> str:
        branch = self.attention(self.depthwise(maps, f"{name}.depthwise", width), f"{name}.attention", width, size)
        scale, shift = self.affine(f"{name}.norm", width)
        if not self._batch_norm:
            branch = self.group_norm(branch, np.ones_like(scale), np.zeros_like(shift), size)
        weight, bias = self.layer(f"{name}.expand", EXPANSION * width, width)
        branch = self.node("Gelu", self.conv(branch, (weight * scale)[:, :, None, None], bias + weight @ shift))
        weight, bias = self.layer(f"{name}.project", width, EXPANSION * width)
        return self.node("Add", maps, self.conv(branch, weight[:, :, None, None], bias))

    def attention(self, maps: str, name: str, width: int, size: Size) -> str:
        channels = self.node("Add", self.reduce("ReduceMax", maps, 2, 3), self.reduce("ReduceMean", maps, 2, 3))
        scale, shift = self.affine(f"{name}.channel_norm", width)
        if self._batch_norm:
            channels = self.node("Add", self.node("Mul", channels, scale), shift)
        else:
            channels = self.layer_norm(channels, scale, shift)
        gates = [self.node("Sigmoid", channels)]
        peak, mean = self.reduce("ReduceMax", maps, 1), self.reduce("ReduceMean", maps, 1)
        for gate, axis in (("rows", 2), ("columns", 1)):
            profile = self.node("Add", self.reduce("ReduceMax", peak, axis), self.reduce("ReduceMean", mean, axis))
            gates.append(self.axis_gate(profile, f"{name}.{gate}", width, size[2 - axis]))
        return self.node("Mul", maps, self.node("Unsqueeze", self.node("Sum", *gates), self.integers(2, 3)))

    def axis_gate(self, profile: str, name: str, width: int, length: int) -> str:
        hidden = self.node("Gelu", self.linear(profile, *self.layer(f"{name}.lift", width, length)))
        scale, shift = self.affine(f"{name}.norm", width)
        weight, bias = self.layer(f"{name}.mix", width, width)
        if self._batch_norm:
            weight, bias = weight * scale, bias + weight @ shift
        else:
            hidden = self.layer_norm(hidden, scale, shift)
        return self.node("Sigmoid", self.linear(hidden, weight, bias))

    def layer(self, name: str, *shape: int) -> tuple[Floats, Floats]:
        return self._weight(f"{name}.weight", shape), self._weight(f"{name}.bias", shape[:1])

    def kernel(self, name: str, outputs: int, inputs: int) -> Floats:
        return self._weight(f"{name}.weight", (outputs, inputs, 3, 3))

    def affine(self, name: str, width: int) -> tuple[Floats, Floats]:
        """Return a norm's scale and shift for each channel. In evaluation, BatchNorm is no more than these."""
        scale, shift = self.layer(name, width)
        if not self._batch_norm:
            return scale, shift
        scale = scale / np.sqrt(self._weight(f"{name}.running_var", (width,)) + _EPSILON)
        return scale, shift - scale * self._weight(f"{name}.running_mean", (width,))

    def group_norm(self, maps: str, scale: Floats, shift: Floats, size: Size) -> str:
        # With one group this is a layer norm, which is a single kernel where GroupNormalization expands to many.
        shape = (len(scale), *size)
        return self.layer_norm(maps, *(np.broadcast_to(term[:, None, None], shape) for term in (scale, shift)))

    def layer_norm(self, values: str, scale: Floats, shift: Floats) -> str:
        return self.node("LayerNormalization", values, scale, shift, axis=1, epsilon=_EPSILON)

    def depthwise(self, maps: str, name: str, width: int) -> str:
        return self.conv(maps, self.kernel(name, width, 1), groups=width)

    def conv(self, maps: str, kernel: Floats, *bias: Floats, stride: int = 1, groups: int = 1) -> str:
        pads = [kernel.shape[2] // 2] * 4
        return self.node("Conv", maps, kernel, *bias, pads=pads, strides=[stride, stride], group=groups)

    def linear(self, vectors: str, weight: Floats, bias: Floats, output: str = "") -> str:
        return self.node("Gemm", vectors, weight, bias, transB=1, output=output)

    def reduce(self, operator: str, values: str, *axes: int) -> str:
        return self.node(operator, values, self.integers(*axes), keepdims=0)

    def integers(self, *values: int) -> str:
        self.constants[str(values)] = np.array(values, dtype=np.int64)
        return str(values)

    def node(self, operator: str, *inputs: str | Floats, output: str = "", **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = output or f"v{len(self.nodes)}"
        self.nodes.append((operator, names, output, attributes))
        return output

    def _constant(self, array: Floats) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = array.astype(np.float32)
        return name
