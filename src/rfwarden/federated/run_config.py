"""What the coordinator and the sensors agree on for a run, and the network that the run starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Tensors
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import BurstFrontEnd, WindowFrontEnd
from rfwarden.federated.compression import Codec
from rfwarden.federated.messages import Task
from rfwarden.federated.payload import PayloadSchema
from rfwarden.federated.settings import CompressionSettings, NetworkSettings, Recipe, Settings
from rfwarden.federated.statistics import BINS, PRIVATE_BINS
from rfwarden.model.file import open_model
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model, ModelSpec, for_training
from rfwarden.simulate import DRONE_LINKS


class RunConfig(BaseModel):
    """The terms of a run. A fleet signs and stores it, so its JSON keys are fixed."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)

    spec: ModelSpec = Field(validation_alias="blueprint", serialization_alias="blueprint")
    settings: Settings
    private: bool = False
    """Whether sensors send noisy sums. How much noise is for each sensor to say."""

    def payload_schema(self, task: Task, trained_size: int) -> PayloadSchema:
        """Return the schema of an answer to `task`, in a run that trains `trained_size` weights."""
        labels, sizes, compression = len(self.spec.labels), self.spec.space_sizes, self.settings.compression
        nothing, evidence = Codec(0, CompressionSettings()), Evidence if sizes else (Evidence.NETWORK,)
        if task is Task.TRAIN:
            claims = () if self.private else ("loss", "accuracy")
            return PayloadSchema(labels, dict.fromkeys(claims, (1,)), Codec(trained_size, compression))
        if self.private:
            sums: dict[Task, dict[str, tuple[int, ...]]] = {
                Task.STATISTICS: {name: (labels, size) for name, size in sizes.items()} | {"units": (labels,)},
                Task.SPREADS: dict.fromkeys(sizes, (labels,)),
                Task.SCORES: {kind.value: (PRIVATE_BINS,) for kind in evidence},
            }
            return PayloadSchema(labels, sums[task] | {"noise": (1,)}, nothing)
        if task is Task.STATISTICS:
            means = {f"{name}.means": (labels, size) for name, size in sizes.items()}
            deviations = {f"{name}.deviations": (size,) for name, size in sizes.items()}
            # Statistics are sent once, so nothing could make up for values that were left out.
            rounded = CompressionSettings(bits=compression.bits)
            return PayloadSchema(
                labels, means | deviations, Codec(sum(n * (n - 1) // 2 for n in sizes.values()), rounded)
            )
        if task is Task.SPREADS:
            return PayloadSchema(labels, dict.fromkeys(sizes, (labels,)), nothing)
        return PayloadSchema(labels, {kind.value: (BINS,) for kind in evidence}, nothing)


@dataclass(frozen=True)
class Start:
    """The spec of the model that a run trains, and the bundled model that gives its first weights."""

    spec: ModelSpec
    bundled: Model | None
    """None for a network that is trained from scratch."""

    def weights(self) -> Tensors | None:
        """Return the bundled network's weights with a zero head, or None for a run from scratch."""
        if self.bundled is None:
            return None
        architecture = self.spec.architecture
        shape = len(self.spec.labels), architecture.widths[-1] + architecture.direct_inputs
        head = {"head.weight": np.zeros(shape, np.float32), "head.bias": np.zeros(shape[0], np.float32)}
        return for_training(self.bundled) | head


def bundled_start(network: NetworkSettings) -> Model:
    """Return the bundled model that `network.start` names."""
    return open_model("drones" if network.start == "auto" else network.start)


def private_architecture(bundled: Model) -> Architecture:
    """Return the bundled network's architecture, with a head that also takes all the measured features."""
    manifest = bundled.manifest
    return manifest.architecture.model_copy(update={"direct_inputs": manifest.front_end.feature_count})


def window_front_end(recipe: Recipe, sample_rate_hz: float) -> WindowFrontEnd | None:
    """Return the front end of a recipe that takes whole windows, or None for the one that takes bursts."""
    if recipe == "default":
        return None
    return WindowFrontEnd(sample_rate_hz=sample_rate_hz, image="stft" if recipe == "paper" else "log-power")


def choose_start(
    network: NetworkSettings,
    labels: Sequence[str],
    windows: WindowFrontEnd | None = None,
    private: bool = False,
) -> Start:
    """Return the start that the settings ask for, or raise `InputError` if they conflict.

    `windows` is what `window_front_end` gives for the recipe.
    """
    names = {
        "labels": tuple(labels),
        "drones": tuple(label for label in labels if label in DRONE_LINKS),
    }
    if network.start != "scratch":
        bundled = bundled_start(network)
        front_end, architecture = bundled.manifest.front_end, bundled.manifest.architecture
        if not windows and (architecture.widths, architecture.depths) == (network.widths, network.depths):
            architecture = private_architecture(bundled) if private else architecture
            return Start(ModelSpec(**names, front_end=front_end, architecture=architecture), bundled)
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
    channels, rows, columns = front_end.image_shape
    norm = "batch" if windows and windows.image == "stft" else "group"
    architecture = Architecture.model_validate(
        {"input_channels": channels, "image_size": rows, "image_columns": None if columns == rows else columns}
        | {"norm": norm, "widths": network.widths, "depths": network.depths}
    )
    return Start(ModelSpec(**names, front_end=front_end, architecture=architecture), None)
