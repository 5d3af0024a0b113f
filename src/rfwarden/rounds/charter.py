"""What coordinator and sensors agree on for a run, and what follows from it for each answer."""

from pydantic import BaseModel, ConfigDict

from rfwarden.core.messages import Task
from rfwarden.core.settings import CompressionSettings, Settings
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Blueprint
from rfwarden.rounds.thresholds import BINS, PRIVATE_BINS
from rfwarden.updates.compression import Codec
from rfwarden.updates.payload import Form


class Charter(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    blueprint: Blueprint
    settings: Settings
    private: bool = False
    """Whether sensors send noisy sums. How much noise is for each sensor to say."""

    def form(self, task: Task, trained_size: int) -> Form:
        labels, sizes, compression = len(self.blueprint.labels), self.blueprint.space_sizes, self.settings.compression
        nothing, evidence = Codec(0, CompressionSettings()), Evidence if sizes else (Evidence.NETWORK,)
        if task is Task.TRAIN:
            claims = () if self.private else ("loss", "accuracy")
            return Form(labels, dict.fromkeys(claims, (1,)), Codec(trained_size, compression))
        if self.private:
            sums: dict[Task, dict[str, tuple[int, ...]]] = {
                Task.STATISTICS: {name: (labels, size) for name, size in sizes.items()} | {"units": (labels,)},
                Task.SPREADS: dict.fromkeys(sizes, (labels,)),
                Task.SCORES: {kind.value: (PRIVATE_BINS,) for kind in evidence},
            }
            return Form(labels, sums[task] | {"noise": (1,)}, nothing)
        if task is Task.STATISTICS:
            means = {f"{name}.means": (labels, size) for name, size in sizes.items()}
            deviations = {f"{name}.deviations": (size,) for name, size in sizes.items()}
            # Statistics are sent once, so nothing could make up for values that were left out.
            rounded = CompressionSettings(bits=compression.bits)
            return Form(labels, means | deviations, Codec(sum(n * (n - 1) // 2 for n in sizes.values()), rounded))
        if task is Task.SPREADS:
            return Form(labels, dict.fromkeys(sizes, (labels,)), nothing)
        return Form(labels, {kind.value: (BINS,) for kind in evidence}, nothing)
