"""What the answer to each task must hold. Coordinator and sensor both work it out from the run's settings."""

from rfwarden.core.messages import Task
from rfwarden.core.settings import CompressionSettings, Settings
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Blueprint
from rfwarden.rounds.thresholds import BINS
from rfwarden.updates.compression import Codec
from rfwarden.updates.payload import Form


def form_of(task: Task, blueprint: Blueprint, settings: Settings, trained_size: int) -> Form:
    labels, sizes = len(blueprint.labels), blueprint.space_sizes
    if task is Task.TRAIN:
        return Form(labels, {"loss": (1,), "accuracy": (1,)}, Codec(trained_size, settings.compression))
    if task is Task.STATISTICS:
        shapes = {f"{name}.means": (labels, size) for name, size in sizes.items()}
        deviations = {f"{name}.deviations": (size,) for name, size in sizes.items()}
        # Statistics are sent once, so nothing could make up for values that were left out.
        rounded = CompressionSettings(bits=settings.compression.bits)
        return Form(labels, shapes | deviations, Codec(sum(n * (n - 1) // 2 for n in sizes.values()), rounded))
    nothing = Codec(0, CompressionSettings())
    if task is Task.SPREADS:
        return Form(labels, dict.fromkeys(sizes, (labels,)), nothing)
    return Form(labels, {kind.value: (BINS,) for kind in (Evidence if sizes else (Evidence.NETWORK,))}, nothing)
