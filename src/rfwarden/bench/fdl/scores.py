"""How a model, and the run that made it, are scored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfwarden.bench.experiment import Result
from rfwarden.core.examples import ExampleSet
from rfwarden.federated.attacks import BACKDOOR_LABEL, stamped
from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model
from rfwarden.workflows.evaluation import auroc

_KINDS = {"network": Evidence.NETWORK, "whole": Evidence.BOTH}
_LAST = 5  # rounds, whose mean accuracy is the final one
_SETTLED = 0.01


def score(model: Model, test: ExampleSet, backdoor: bool = False) -> Result:
    """Accuracy is that of the nearest class. `backdoor` adds the share of other classes that the trigger turns."""
    networks = Networks(model.manifest.architecture, threads=1)
    features, known = Embedder(test, networks).features(model.weights), test.labels < len(model.manifest.labels)
    result = {}
    for name, evidence in _KINDS.items():
        rows, novelty = model.gallery.compare(features, evidence)
        rejected = novelty > model.manifest.thresholds[evidence]
        result[name] = {
            "accuracy": float(np.mean(rows[known] == test.labels[known])),
            "known_rejected": float(rejected[known].mean()),
        }
        if not known.all():
            result[name]["auroc"] = auroc(novelty[known].tolist(), novelty[~known].tolist())
            result[name]["strangers_rejected"] = float(rejected[~known].mean())
    if backdoor:
        others = test.take(np.flatnonzero(known & (test.labels != BACKDOOR_LABEL)))
        features = Embedder(replace(others, images=stamped(others.images)), networks).features(model.weights)
        for name, evidence in _KINDS.items():
            result[name]["backdoor"] = float(np.mean(model.gallery.compare(features, evidence)[0] == BACKDOOR_LABEL))
    return result


def course(records: Sequence[RoundRecord]) -> Result:
    rounds = [record for record in records if record.task is Task.TRAIN]
    sizes = [size for record in rounds for size in record.upload_bytes.values()]
    result: Result = {
        "update_bytes": float(np.mean(sizes)),
        "training_bytes": sum(sizes),
        "all_bytes": sum(sum(record.upload_bytes.values()) for record in records),
        "simulated_s": sum(record.duration_s for record in records),
        "updates_left_out": sum(len(record.left_out) for record in rounds),
    }
    if losses := [record.loss for record in rounds if record.loss is not None]:
        result |= {"losses": losses, "inverse_roots": inverse_roots(len(losses)), "r_squared": r_squared(losses)}
    if accuracies := [record.accuracy for record in rounds if record.accuracy is not None]:
        result |= {"accuracies": accuracies, "rounds_to_converge": rounds_to_converge(accuracies)}
    return result


def inverse_roots(rounds: int) -> list[float]:
    return [number**-0.5 for number in range(1, rounds + 1)]


def r_squared(losses: Sequence[float]) -> float | None:
    """Of the fit a + b / sqrt(T) to the loss in round T."""
    return float(np.corrcoef(inverse_roots(len(losses)), losses)[0, 1] ** 2) if len(set(losses)) > 2 else None


def rounds_to_converge(accuracies: Sequence[float]) -> int:
    """Until accuracy first comes within a point of its mean over the last rounds."""
    return int(np.argmax(np.array(accuracies) >= np.mean(accuracies[-_LAST:]) - _SETTLED)) + 1
