"""From the updates of a round to one change."""
# MERGED rounds.merging: Applying the admitted updates of a training round to the run's models.
# MERGED updates.clustering: Grouping sensors whose updates point the same way (section 3.3 of the FDL paper).

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.federated.admission import Answers
from rfwarden.federated.finalisation import MISLABELLING
from rfwarden.federated.messages import RoundRecord
from rfwarden.federated.payload import Layout, Payload
from rfwarden.federated.robust import Sketcher, agreements, capped, cosines, krum, sizes, suspects, trimmed_mean
from rfwarden.federated.settings import Settings
from rfwarden.federated.settings_validation import allowed_faulty, fewest_updates
from rfwarden.federated.state import GlobalModel, RunState

_FILTERED_CAP = 2  # times the median size, so that a fifth of the sensors cannot claim more than a third of the say


@dataclass(frozen=True)
class Contribution:
    counts: Integers | Floats
    """(labels,) as claimed."""
    change: Floats
    merit: float = 1.0
    """Its accuracy on the coordinator's recordings, where that is its weight."""
    freshness: float = 1.0
    """The factor on a change to an older model."""
    longest: float = np.inf
    """The rule `filtered` cuts the change to this length."""


def aggregate(contributions: Sequence[Contribution], layout: Layout, settings: Settings) -> Floats:
    """The change by the settings' rule. A head row is combined among its label's holders."""
    contributions = [each for each in contributions if each.counts.any()]
    if not contributions:
        return np.zeros(layout.size, np.float32)
    rule, faulty = settings.aggregation.rule, allowed_faulty(settings, len(contributions))
    changes, counts = (np.stack([getattr(each, name) for each in contributions]) for name in ("change", "counts"))
    factors = np.array([each.freshness for each in contributions], np.float32)
    if rule in ("median", "trimmed-mean"):
        changes *= factors[:, None]
        cut = len(changes) if rule == "median" else faulty
        change = trimmed_mean(changes, cut)
        for rows, holders in zip(layout.head_rows, counts.T > 0, strict=True):
            change[rows] = trimmed_mean(changes[:, rows][holders], cut) if holders.any() else 0
        return change
    by_sensor, by_label = _weights(counts, np.array([each.merit for each in contributions]), settings)
    if rule == "filtered":
        factors *= [min(each.longest / max(float(np.linalg.norm(each.change)), 1e-30), 1) for each in contributions]
    elif rule != "mean":
        chosen = krum(changes, faulty, 1 if rule == "krum" else max(len(changes) - faulty, 1))
        kept = np.isin(np.arange(len(changes)), chosen)
        by_sensor, by_label = by_sensor * kept, by_label * kept[:, None]
    change = (_shares(by_sensor) * factors) @ changes
    for rows, weights in zip(layout.head_rows, by_label.T, strict=True):
        change[rows] = (_shares(weights) * factors) @ changes[:, rows]
    return change


def through_edges(
    contributions: Mapping[str, Contribution], edge_of: Mapping[str, int], layout: Layout, settings: Settings
) -> tuple[Floats, int]:
    """Each edge applies the rule to its own sensors, and the cloud averages the edges. Also gives their number."""
    passed_on = []
    for edge in sorted({edge_of[sensor] for sensor in contributions}):
        own = [each for sensor, each in contributions.items() if edge_of[sensor] == edge]
        counts = capped(np.array([each.counts for each in own], np.float64)).sum(axis=0)
        passed_on.append(Contribution(counts, aggregate(own, layout, settings), sum(each.merit for each in own)))
    # Without validation every merit is one, so an edge's is its number of sensors.
    weights = "size" if settings.aggregation.weights == "size" else "performance"
    cloud = settings.changed(aggregation={"rule": "mean", "weights": weights})
    return aggregate(passed_on, layout, cloud), len(passed_on)


def _weights(counts: Integers, merits: Floats, settings: Settings) -> tuple[Floats, Floats]:
    """(sensors,) and (sensors, labels): eqs. 2, 6 and 11 of the FDL paper."""
    if settings.aggregation.weights == "size":
        totals = sizes(counts, _FILTERED_CAP) if settings.aggregation.rule == "filtered" else sizes(counts)
        return totals, capped(counts)
    return merits, merits[:, None] * (counts > 0)


def _shares(weights: Floats) -> Floats:
    return (weights / (weights.sum() or 1)).astype(np.float32)


Validator = Callable[[Tensors], float]
"""The accuracy of weights on the coordinator's own recordings."""

TOO_FEW = "too few updates for the rule"
_MEMORY = 0.7  # of a sensor's direction, from one update to the next
_AGREEMENT_MEMORY = 0.95  # longer, as honest updates agree most in the first rounds


class Strategy:
    def __init__(self, layout: Layout, settings: Settings, seed: int, validator: Validator | None) -> None:
        self._layout = layout
        self._settings = settings
        self._validator = validator
        self._sketch = Sketcher(layout.size, seed)

    def merge(self, state: RunState, answers: Answers, sensors: Sequence[str]) -> RoundRecord:
        """Change `state`, and complete the round's record. `sensors` are all that are enrolled."""
        aggregation, progression = self._settings.aggregation, state.progression
        payloads = {name: each for name, each in answers.payloads.items() if each.counts.any()}
        if payloads and len(payloads) < fewest_updates(self._settings, len(payloads)):
            return replace(answers.record, left_out=dict.fromkeys(payloads, TOO_FEW))
        left_out = self._screen(state, payloads)
        # Over all sensors, since the faulty ones may be most of a small round, cluster or edge.
        progression.lengths |= {name: float(np.linalg.norm(each.delta)) for name, each in payloads.items()}
        longest = float(np.quantile(list(progression.lengths.values()) or [0], 0.5, method="lower"))
        edge_of = {name: index * aggregation.edges // len(sensors) for index, name in enumerate(sensors)}
        for edge in range(aggregation.edges):
            own_edge = [name for name in payloads if edge_of[name] == edge]
            if len(own_edge) < fewest_updates(self._settings, len(own_edge)):
                left_out |= dict.fromkeys(own_edge, "too few updates at its edge")
        used, edges = {name: each for name, each in payloads.items() if name not in left_out}, 0
        for index, model in enumerate(state.clusters or [state.shared]):
            own = {
                name: each
                for name, each in used.items()
                if not state.clusters or progression.clusters.get(name) == index
            }
            if not own:
                continue
            contributions = {
                name: self._weigh(model, own[name], answers.record.staleness[name], longest) for name in own
            }
            if aggregation.edges:
                change, count = through_edges(contributions, edge_of, self._layout, self._settings)
                edges += count
            else:
                change = aggregate(list(contributions.values()), self._layout, self._settings)
            # Momentum makes up for the steps that averaging loses, and a lone sensor loses none.
            self._step(model, change, aggregation.momentum if len(own) > 1 else 0)
        if aggregation.clusters > 1 and progression.rounds_finished + 1 >= aggregation.cluster_after:
            self._regroup(state, left_out)
        loss, accuracy = (_median(used, name) for name in ("loss", "accuracy"))
        if loss is not None:
            progression.losses.append(loss)
        progression.rounds_finished += 1
        edge_bytes = edges * state.shared.velocity.nbytes
        return replace(answers.record, left_out=left_out, edge_bytes=edge_bytes, loss=loss, claimed_accuracy=accuracy)

    def _screen(self, state: RunState, payloads: Mapping[str, Payload]) -> dict[str, str]:
        """Bring the sensors' directions up to date, and say whose updates are left out."""
        sketches = {name: self._sketch(each.delta) for name, each in payloads.items()}
        for name, sketch in sketches.items():
            unit = sketch / max(np.linalg.norm(sketch), np.float32(1e-30))
            state.directions[name] = _MEMORY * state.directions.get(name, 0) + (1 - _MEMORY) * unit
        agreement = state.progression.agreement
        for name, value in agreements(sketches).items():
            agreement[name] = _AGREEMENT_MEMORY * agreement.get(name, 0) + value
        found = suspects(state.directions, agreement) if self._settings.aggregation.rule == "filtered" else {}
        found |= dict.fromkeys(state.progression.mislabelling, MISLABELLING)
        return {name: found[name] for name in payloads if name in found}

    def _weigh(self, model: GlobalModel, payload: Payload, staleness: int, longest: float) -> Contribution:
        merit = 1.0
        if self._validator and self._settings.aggregation.weights == "performance":
            moved = self._layout.flatten(model.weights) + payload.delta
            merit = self._validator(self._layout.restore(model.weights, moved))
        freshness = (1 + staleness) ** -self._settings.federation.staleness_exponent
        return Contribution(payload.counts, payload.delta, merit, freshness, longest)

    def _step(self, model: GlobalModel, change: Floats, momentum: float) -> None:
        model.velocity = momentum * model.velocity + change
        step = momentum * model.velocity + change  # Nesterov's
        moved = (self._layout.flatten(model.weights) + step) * (1 - self._settings.aggregation.shrinkage)
        model.weights = self._layout.restore(model.weights, moved)

    def _regroup(self, state: RunState, left_out: Mapping[str, str]) -> None:
        """Split the sensors once. From then on a newcomer joins the nearest, and the shared model is their mean."""
        members = state.progression.clusters
        directions = {name: value for name, value in state.directions.items() if name not in left_out}
        if not members:
            members |= cluster(directions, self._settings.aggregation.clusters)
            state.clusters = [replace(state.shared) for _ in set(members.values())]
            return
        for name in sorted(directions.keys() - members):
            members[name] = members[max(members, key=lambda other: state.directions[other] @ directions[name])]
        vectors = [self._layout.flatten(model.weights) for model in state.clusters]
        mean = np.average(vectors, axis=0, weights=np.bincount(list(members.values())))
        state.shared.weights = self._layout.restore(state.shared.weights, mean)


def _median(payloads: Mapping[str, Payload], name: str) -> float | None:
    claims = [each.tensors[name][0] for each in payloads.values() if name in each.tensors]
    return float(np.median(claims)) if claims else None


def cluster(directions: Mapping[str, Floats], count: int) -> dict[str, int]:
    """Each sensor's cluster, by average linkage on the cosines of what sets each apart from the mean."""
    names = sorted(directions)
    if len(names) <= count:
        return {name: index for index, name in enumerate(names)}
    vectors = np.stack([directions[name] for name in names])
    distances = np.maximum(1 - cosines(vectors - vectors.mean(axis=0)), 0)
    tree = hierarchy.linkage(squareform(distances, checks=False), "average")
    return dict(zip(names, hierarchy.cut_tree(tree, count)[:, 0].tolist(), strict=True))
