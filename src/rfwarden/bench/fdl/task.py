"""The simulated task on which federated methods are compared."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden.bench.experiment import Setting
from rfwarden.bench.fdl import invented
from rfwarden.bench.runs import source_digest
from rfwarden.core.examples import ExampleSet
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.cached import kept_examples, write_examples
from rfwarden.datasets.splits import partition_rows
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings import Settings
from rfwarden.privacy.accountant import Unit
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.worker import Allowance
from rfwarden.storage import home_folder

SENSORS = 10
HARD = invented.Conditions(spread=4.0, snr_db=(0.0, 12.0))
ORDINARY = invented.Conditions(spread=1.1, snr_db=(0.0, 20.0))
LABELS = tuple(invented.KNOWN)


@dataclass(frozen=True)
class Task:
    """Every example is the one burst of a recording of its own."""

    setting: Setting
    conditions: invented.Conditions = HARD
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    """They choose the network, and so the front end."""

    def partitioned(self, count: int, each: int, seed: int = 0, site: invented.Place = None) -> dict[str, ExampleSet]:
        """`count` sensors with about `each` examples."""
        pool, label_skew = self.examples("train", count * each, site), self.settings.simulation.label_skew
        hands = partition_rows(pool.labels, count, np.random.default_rng(seed), label_skew)
        return {name: pool.take(rows) for name, rows in hands.items()}

    def test(self, site: invented.Place = None) -> ExampleSet:
        """The known links, and strangers with higher label numbers."""
        return self.examples("test", self.setting.size(55, 440 if isinstance(site, int) else 4400), site)

    def examples(self, part: str, count: int, site: invented.Place = None) -> ExampleSet:
        blueprint = choose_start(self.settings.network, LABELS).blueprint
        labels = LABELS if part == "train" else invented.LABELS
        seed = hashlib.sha256(repr((part, site, self.conditions)).encode()).digest()
        facts = (
            blueprint.front_end.model_dump(),
            source_digest("dsp/*.py", "scan/stream.py", "simulate/**/*.py", "bench/fdl/invented.py"),
        )
        key = hashlib.sha256(seed + repr(facts).encode()).hexdigest()

        def fill(folder: Path) -> None:
            front_end = blueprint.front_end
            assert isinstance(front_end, BurstFrontEnd)
            rng, place = np.random.default_rng(list(seed)), invented.site_of(site)
            self.setting.progress("Simulating", 0, 1)
            made = (
                invented.hear(labels[n % len(labels)], self.conditions, place, front_end, rng) for n in range(count)
            )
            write_examples(folder, ((example, n % len(labels), False) for n, example in enumerate(made)))

        examples = kept_examples(Cache(home_folder(None, "cache")), f"task-{key[:16]}-{count}", fill, blueprint)
        return replace(
            examples, held_out=np.random.default_rng(list(seed)).random(count) < self.settings.verdict.held_out
        )


def allowances(sensors: dict[str, ExampleSet], epsilon: float, ledger: Ledger) -> dict[str, Allowance]:
    """Each example is a protected unit."""
    return {
        name: Allowance(epsilon, ledger, [Unit(f"{name} {n}", 0, 1) for n in own.unit_of_each])
        for name, own in sensors.items()
    }
