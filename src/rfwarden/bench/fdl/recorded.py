"""Real recordings in place of the simulated task: DIR/train, DIR/test and DIR/unknown, or a Noisy Drone RF set."""

from dataclasses import dataclass
from pathlib import Path

from rfwarden.bench.experiment import Setting
from rfwarden.core.examples import ExampleSet
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.cached import cached_examples
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.noisy_drone import read_set
from rfwarden.datasets.splits import identified, refuse_shared
from rfwarden.federated.settings import Settings
from rfwarden.learn.partitions import Partitions, plain_partitions, private_partitions
from rfwarden.model.model import Blueprint
from rfwarden.privacy.ledger import Ledger
from rfwarden.recordings import Overrides
from rfwarden.storage import home_folder


@dataclass(frozen=True)
class Recorded:
    setting: Setting
    folder: Path
    training: list[Labelled]
    tested: list[Labelled]

    @classmethod
    def read(cls, setting: Setting, folder: Path) -> "Recorded":
        if read_set(folder, Overrides(), "train"):
            training, tested = read_labelled(folder, Overrides()), read_labelled(folder, Overrides(), part="test")
        else:
            training, tested = (read_labelled(folder / part, Overrides()) for part in ("train", "test"))
            if (folder / "unknown").exists():
                tested += read_labelled(folder / "unknown", Overrides(), "stranger")
        training, tested = identified(training, setting.progress), identified(tested, setting.progress)
        refuse_shared(tested, training, "training data")
        return cls(setting, folder, training, tested)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for item in self.training for label in item.labels}))

    def partitions(
        self, count: int, blueprint: Blueprint, settings: Settings, seed: int, epsilon: float | None, ledger: Ledger
    ) -> Partitions:
        """As `train --sensors` deals them. Private runs on too little data are measured, and not refused."""
        given = self.folder, {"all": self.training}, count, blueprint, settings
        if epsilon is None:
            return plain_partitions(*given, seed, _store(), self.setting.progress)
        return private_partitions(*given, epsilon, ledger, _store(), self.setting.progress, any_size=True)

    def test(self, blueprint: Blueprint) -> ExampleSet:
        """The labelled bursts of the test recordings. Strangers have higher label numbers."""
        strangers = sorted({label for item in self.tested for label in item.labels} - set(blueprint.labels))
        wider = blueprint.model_copy(update={"labels": (*blueprint.labels, *strangers)})
        return cached_examples(self.tested, wider, 1, 0, _store(), self.setting.progress)[1]


def _store() -> Cache:
    return Cache(home_folder(None, "cache"))
