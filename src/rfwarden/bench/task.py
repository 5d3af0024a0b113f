"""The simulated task on which federated methods are compared, and how a model is scored on it."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import rfwarden
from rfwarden.bench import invented
from rfwarden.bench.experiment import Result, Setting
from rfwarden.core.examples import ExampleSet
from rfwarden.core.settings import Settings
from rfwarden.datasets.cached import kept_examples, write_examples
from rfwarden.datasets.splits import shares
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.learn.faults import BACKDOOR_LABEL, stamped
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model
from rfwarden.rounds.embedder import Embedder, Networks
from rfwarden.rounds.start import Start, choose_start
from rfwarden.store.cache import Cache
from rfwarden.store.home import home_folder
from rfwarden.workflows.metrics import auroc

SENSORS = 10
HARD = invented.Conditions(spread=4.0, snr_db=(0.0, 12.0))
ORDINARY = invented.Conditions(spread=1.1, snr_db=(0.0, 20.0))
_KNOWN = len(invented.KNOWN)


@dataclass(frozen=True)
class Task:
    """Every example is the one burst of a recording of its own."""

    setting: Setting
    conditions: invented.Conditions = HARD

    def start(self, settings: Settings, private: bool = False) -> Start:
        return choose_start(settings.network, tuple(invented.KNOWN), private=private)

    def dealt(self, count: int, each: int, seed: int, label_skew: float | None = None) -> dict[str, ExampleSet]:
        """`count` sensors with about `each` examples, heard at no site in particular."""
        pool = self.examples("train", count * each)
        hands = shares(pool.labels, count, np.random.default_rng(seed), label_skew)
        return {name: pool.take(rows) for name, rows in hands.items()}

    def test(self, site: int | None = None) -> ExampleSet:
        """The known links, and strangers with higher label numbers."""
        return self.examples("test", self.setting.size(55, 4400 if site is None else 440), site)

    def examples(self, part: str, count: int, site: int | None = None) -> ExampleSet:
        blueprint = self.start(Settings()).blueprint
        labels = tuple(invented.KNOWN) if part == "train" else invented.LABELS
        root = Path(rfwarden.__file__).parent
        sources = sorted([*root.glob("dsp/*.py"), *root.glob("simulate/**/*.py"), Path(invented.__file__)])
        seed = hashlib.sha256(repr((part, site, self.conditions)).encode()).digest()
        key = hashlib.sha256(seed + b"".join(path.read_bytes() for path in sources)).hexdigest()

        def fill(folder: Path) -> None:
            assert isinstance(blueprint.front_end, BurstFrontEnd)
            rng, place = np.random.default_rng(list(seed)), None if site is None else invented.draw_site(site)
            held_out = np.random.default_rng(list(seed)).random(count) < Settings().verdict.held_out
            made = (
                (
                    invented.hear(labels[n % len(labels)], self.conditions, place, blueprint.front_end, rng),
                    n % len(labels),
                    held_out[n],
                )
                for n in range(count)
            )
            self.setting.progress("Simulating", 0, 1)
            write_examples(folder, made)

        return kept_examples(Cache(home_folder(None, "cache")), f"task-{key[:16]}-{count}", fill, blueprint)


def score(model: Model, test: ExampleSet, backdoor: bool = False) -> Result:
    """Accuracy is that of the nearest class. `backdoor` adds the share of other classes that the trigger turns."""
    networks = Networks(model.manifest.architecture, threads=1)
    features, known = Embedder(test, networks).features(model.weights), test.labels < _KNOWN
    result = {}
    for name, evidence in (("network", Evidence.NETWORK), ("whole", Evidence.BOTH)):
        rows, novelty = model.gallery.compare(features, evidence)
        rejected = novelty > model.manifest.thresholds[evidence]
        result[name] = {
            "accuracy": float(np.mean(rows[known] == test.labels[known])),
            "auroc": auroc(novelty[known].tolist(), novelty[~known].tolist()),
            "known_rejected": float(rejected[known].mean()),
            "strangers_rejected": float(rejected[~known].mean()),
        }
    if backdoor:
        others = test.take(np.flatnonzero(known & (test.labels != BACKDOOR_LABEL)))
        features = Embedder(replace(others, images=stamped(others.images)), networks).features(model.weights)
        for name, evidence in (("network", Evidence.NETWORK), ("whole", Evidence.BOTH)):
            result[name]["backdoor"] = float(np.mean(model.gallery.compare(features, evidence)[0] == BACKDOOR_LABEL))
    return result
