"""Runs a trained LSNet with ONNX Runtime, without torch."""

import numpy as np

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Tensors

EXPANSION = 4  # Table II of the LSNet paper
# Sixteen images of 64 x 64. Larger batches are no faster, and ONNX Runtime keeps the memory of its largest.
BATCH_PIXELS = 16 * 64 * 64


class Network:
    """The network with fixed weights. Several threads may call `run` at once; `threads` is how many one call uses.

    Raises ValueError if the weights' names and shapes are not those of `weight_shapes`.
    """

    def __init__(self, architecture: Architecture, weights: Tensors, threads: int = 1) -> None:
        # Imported here so that reading and checking a model file does not pay for loading ONNX.
        import onnxruntime

        from rfwarden.model.graph import build_graph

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
        head, self._direct = np.split(weights["head.weight"], [architecture.widths[3]], axis=1)
        graph = build_graph(architecture, weights | {"head.weight": head})
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(self, images: Floats, side: Floats | None = None) -> tuple[Floats, Floats]:
        """Logits (n, classes) and embeddings (n, widths[3]), float32, of images (n, input_channels, size, size).

        Of `side`, the first `side_inputs` columns are used, and by the head the first `direct_inputs`.
        """
        size = self.architecture.image_size
        channels = self.architecture.input_channels
        if images.shape[1:] != (channels, size, size):
            raise ValueError(f"images have shape {images.shape}, and the network needs (n, {channels}, {size}, {size})")
        logits = np.empty((len(images), self.classes), np.float32)
        embeddings = np.empty((len(images), self.architecture.widths[3]), np.float32)
        given = {"images": images}
        if self.architecture.side_inputs and side is not None:
            given["side"] = side[:, : self.architecture.side_inputs]
        step = BATCH_PIXELS // size**2
        for start in range(0, len(images), step):
            rows = slice(start, start + step)
            batch = {name: np.ascontiguousarray(values[rows], dtype=np.float32) for name, values in given.items()}
            logits[rows], embeddings[rows] = self._session.run(["logits", "embeddings"], batch)
        if self.architecture.direct_inputs and side is not None:
            logits += side[:, : self.architecture.direct_inputs] @ self._direct.T
        return logits, embeddings


def require_shapes(weights: Tensors, expected: dict[str, tuple[int, ...]]) -> None:
    """Raise ValueError unless `weights` have exactly these names and shapes."""
    given = {name: array.shape for name, array in weights.items()}
    if misfits := expected.items() ^ given.items():
        name = min(misfits)[0]
        raise ValueError(f"weight {name} has shape {given.get(name)}, and the network needs {expected.get(name)}")


def weight_shapes(architecture: Architecture, classes: int) -> dict[str, tuple[int, ...]]:
    """The name and shape of every array that the network needs, as `rfwarden.learn.lsnet.export_weights` gives them."""
    shapes: dict[str, tuple[int, ...]] = {}
    widths = architecture.widths
    statistics = ("running_mean", "running_var") if architecture.norm == "batch" else ()

    def conv(name: str, inputs: int, outputs: int) -> None:
        shapes[f"{name}.weight"] = (outputs, inputs, 3, 3)

    def linear(name: str, inputs: int, outputs: int) -> None:
        shapes[f"{name}.weight"] = (outputs, inputs)
        shapes[f"{name}.bias"] = (outputs,)

    def norm(name: str, width: int, statistics: tuple[str, ...] = statistics) -> None:
        for term in ("weight", "bias", *statistics):
            shapes[f"{name}.{term}"] = (width,)

    for stem, inputs in enumerate((architecture.input_channels, widths[0])):
        conv(f"stems.{stem}.conv", inputs, widths[0])
        for layer in (1, 2):
            conv(f"stems.{stem}.depthwise{layer}", 1, widths[0])
            norm(f"stems.{stem}.norm{layer}", widths[0], statistics=())
    for stage, depth in enumerate(architecture.depths):
        width, side = widths[stage], architecture.image_size // (4 << stage)
        for block in (f"stages.{stage}.{index}" for index in range(depth)):
            conv(f"{block}.depthwise", 1, width)
            norm(f"{block}.attention.channel_norm", width)
            for gate in (f"{block}.attention.rows", f"{block}.attention.columns"):
                linear(f"{gate}.lift", side, width)
                norm(f"{gate}.norm", width)
                linear(f"{gate}.mix", width, width)
            norm(f"{block}.norm", width)
            linear(f"{block}.expand", width, EXPANSION * width)
            linear(f"{block}.project", EXPANSION * width, width)
    for stage in (0, 1):
        conv(f"downsamples.{stage}.conv", widths[stage], widths[stage + 1])
        norm(f"downsamples.{stage}.norm", widths[stage + 1])
    if architecture.side_inputs:
        linear("side", architecture.side_inputs, widths[2])
    linear("embedding", widths[2] * (2 if architecture.side_inputs else 1), widths[3])
    linear("head", widths[3] + architecture.direct_inputs, classes)
    return shapes
