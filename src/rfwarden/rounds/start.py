"""The network that a run starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.settings import NetworkSettings
from rfwarden.dsp.front_end import BurstFrontEnd, WindowFrontEnd
from rfwarden.model.file import open_model
from rfwarden.model.model import Blueprint, Model
from rfwarden.model.working import for_training
from rfwarden.simulate import LINKS


@dataclass(frozen=True)
class Start:
    blueprint: Blueprint
    bundled: Model | None
    """None for a network that is trained from scratch."""

    def weights(self) -> Tensors | None:
        """The bundled network's, with an empty head."""
        if self.bundled is None:
            return None
        architecture = self.blueprint.architecture
        shape = len(self.blueprint.labels), architecture.widths[-1] + architecture.direct_inputs
        head = {"head.weight": np.zeros(shape, np.float32), "head.bias": np.zeros(shape[0], np.float32)}
        return for_training(self.bundled) | head


def bundled_start(network: NetworkSettings) -> Model:
    return open_model("drones" if network.start == "auto" else network.start)


def private_architecture(bundled: Model) -> Architecture:
    """Return the bundled network's architecture, with a head that also takes the whole signature."""
    manifest = bundled.manifest
    return manifest.architecture.model_copy(update={"direct_inputs": manifest.front_end.signature_size})


def choose_start(
    network: NetworkSettings,
    labels: Sequence[str],
    windows: WindowFrontEnd | None = None,
    private: bool = False,
) -> Start:
    """`windows` is the front end of the paper's recipe."""
    names = {
        "labels": tuple(labels),
        "drones": tuple(label for label in labels if label in LINKS and LINKS[label].is_drone),
    }
    if network.start != "scratch":
        bundled = bundled_start(network)
        front_end, architecture = bundled.manifest.front_end, bundled.manifest.architecture
        if not windows and (architecture.widths, architecture.depths) == (network.widths, network.depths):
            architecture = private_architecture(bundled) if private else architecture
            return Start(Blueprint(**names, front_end=front_end, architecture=architecture), bundled)
        if network.start != "auto":
            cause = f"{network.start!r} has the default recipe, widths and depths"
            raise InputError("network.start", cause, "Leave those as they are, or start from 'scratch'")
    if private:
        cause = "needs a bundled network to start from, which saw no private data"
        raise InputError("--epsilon", cause, "Use the default recipe, start, widths and depths")
    if network.trained != "all":
        cause = "would leave most of a new network untrained"
        raise InputError("network.trained", cause, "Use 'all', or start from a bundled network")
    front_end = windows or BurstFrontEnd()
    channels, size, _ = front_end.image_shape
    architecture = Architecture.model_validate(
        {"input_channels": channels, "image_size": size, "norm": "batch" if windows else "group"}
        | {"widths": network.widths, "depths": network.depths}
    )
    return Start(Blueprint(**names, front_end=front_end, architecture=architecture), None)
