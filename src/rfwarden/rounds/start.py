"""The network that a run starts from."""

from collections.abc import Iterable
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


@dataclass(frozen=True)
class Start:
    blueprint: Blueprint
    bundled: Model | None
    """None for a network that is trained from scratch."""

    def weights(self) -> Tensors | None:
        """The bundled network's, with an empty head."""
        if self.bundled is None:
            return None
        shape = len(self.blueprint.labels), self.blueprint.architecture.widths[-1]
        head = {"head.weight": np.zeros(shape, np.float32), "head.bias": np.zeros(shape[0], np.float32)}
        return for_training(self.bundled) | head


def choose_start(
    network: NetworkSettings, labels: Iterable[str], drones: Iterable[str], windows: WindowFrontEnd | None = None
) -> Start:
    """`windows` is the front end of the paper's recipe."""
    names = {"labels": tuple(labels), "drones": tuple(drones)}
    if network.start != "scratch":
        bundled = open_model("drones" if network.start == "auto" else network.start)
        front_end, architecture = bundled.manifest.front_end, bundled.manifest.architecture
        if not windows and (architecture.widths, architecture.depths) == (network.widths, network.depths):
            return Start(Blueprint(**names, front_end=front_end, architecture=architecture), bundled)
        if network.start != "auto":
            cause = f"{network.start!r} has the default recipe, widths and depths"
            raise InputError("network.start", cause, "Leave those as they are, or start from 'scratch'")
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
