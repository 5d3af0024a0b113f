"""Aggregation: the chain that turns a round's admitted updates into a new global model.

1. Filter. Byzantine and mislabelling sensors are left out, and sensors that are alike share one vote.
2. Clip. Each delta d_i is scaled by s_i = min(1, C / |d_i|), where C is the median sensor's norm.
3. Rule. FedAvg gives d = sum(w_i s_i d_i) / sum(w_i) (McMahan et al. 2017). Krum, the median or the trimmed mean
   can take its place.
4. Server step. With Nesterov momentum m and shrinkage l: v = m v + d, and then W = (1 - l) (W + m v + d).

Edges wrap the rule (`through_edges`), and clusters wrap steps 2 to 4 (`_by_cluster`). The tests of direction and the
clipping are those of the default rule, `filtered`. The other rules run without them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from rfwarden.core.arrays import Flags, Floats, Integers, Tensors
from rfwarden.federated.admission import Answers
from rfwarden.federated.finalisation import MISLABELLING
from rfwarden.federated.messages import RoundRecord
from rfwarden.federated.payload import Layout, Payload
from rfwarden.federated.robust import (
    OPPOSING,
    Sketcher,
    agreements,
    capped,
    cosines,
    krum,
    like_groups,
    sizes,
    suspects,
    trimmed_mean,
)
from rfwarden.federated.settings import Settings
from rfwarden.federated.settings_validation import BY_COORDINATE, allowed_faulty, fewest_updates
from rfwarden.federated.state import GlobalModel, RunState

Validator = Callable[[Tensors], float]
"""Gives the accuracy of weights on the coordinator's own recordings."""

TOO_FEW = "too few updates for the rule"
_FILTERED_CAP = 2  # times the median size, so that a fifth of the sensors cannot claim more than a third of the weight
_DIRECTION_DECAY = 0.7  # from one update of a sensor to its next
_AGREEMENT_DECAY = 0.95  # slower, as honest updates agree most in the first rounds


@dataclass(frozen=True)
class Contribution:
    """One sensor's or one edge's update, as the steps of the chain hand it on."""

    counts: Integers | Floats
    """(labels,) examples, as claimed."""
    delta: Floats
    """(layout.size,) float32."""
    merit: float = 1.0
    """Its weight under `aggregation.weights = "performance"`: the accuracy on the coordinator's recordings."""
    scale: float = 1.0
    """The factor on `delta` from staleness and clipping. It is not renormalised, and it saves a copy of the vector."""
    vote: float = 1.0
    """The factor on its weight: 1 / n in a group of n sensors whose updates are alike."""


class Strategy:
    """Runs the chain on each training round's admitted updates."""

    def __init__(self, layout: Layout, settings: Settings, seed: int, validator: Validator | None) -> None:
        self._layout = layout
        self._settings = settings
        self._validator = validator
        self._sketch = Sketcher(layout.size, seed)

    def apply(self, state: RunState, answers: Answers, sensors: Sequence[str]) -> RoundRecord:
        """Advance `state` by one round, and return the round's completed record. `sensors` are all enrolled ones."""
        aggregation, progression, record = self._settings.aggregation, state.progression, answers.record
        payloads = {name: each for name, each in answers.payloads.items() if each.counts.any()}
        if payloads and self._too_few(len(payloads)):
            return replace(record, left_out=dict.fromkeys(payloads, TOO_FEW))
        edge_of = {name: index * aggregation.edges // len(sensors) for index, name in enumerate(sensors)}
        left_out = self._filter(state, payloads) | self._at_short_edges(payloads, edge_of)
        used = {name: each for name, each in payloads.items() if name not in left_out}
        bound, edges = self._clipping_bound(state, payloads), 0
        groups = _among(like_groups(state.directions), used) if aggregation.rule == "filtered" else []
        for model, members in _by_cluster(state, used):
            clipped = {name: clip(self._weigh(model, used[name], record.staleness[name]), bound) for name in members}
            clipped = _with_shared_votes(clipped, groups)
            if aggregation.edges:
                delta, count = through_edges(clipped, edge_of, self._layout, self._settings)
                edges += count
            else:
                delta = aggregate(list(clipped.values()), self._layout, self._settings)
            # Momentum makes up for the steps that averaging loses, and a lone sensor loses none.
            self._server_step(model, delta, aggregation.momentum if len(members) > 1 else 0)
        progression.rounds_finished += 1
        if aggregation.clusters > 1 and progression.rounds_finished >= aggregation.cluster_after:
            self._update_clusters(state, left_out)
        loss, accuracy = (_median_claim(used, name) for name in ("loss", "accuracy"))
        if loss is not None:
            progression.losses.append(loss)
        edge_bytes = edges * state.shared.velocity.nbytes
        return replace(
            record, left_out=left_out, alike=groups, edge_bytes=edge_bytes, loss=loss, claimed_accuracy=accuracy
        )

    def _too_few(self, updates: int) -> bool:
        return updates < fewest_updates(self._settings, updates)

    def _filter(self, state: RunState, payloads: Mapping[str, Payload]) -> dict[str, str]:
        """Update each sensor's running direction and agreement, and return who is left out, and why."""
        sketches = {name: self._sketch(each.delta) for name, each in payloads.items()}
        for name, sketch in sketches.items():
            unit = sketch / max(np.linalg.norm(sketch), np.float32(1e-30))
            state.directions[name] = _DIRECTION_DECAY * state.directions.get(name, 0) + (1 - _DIRECTION_DECAY) * unit
        agreement = state.progression.agreement
        for name, value in agreements(sketches).items():
            agreement[name] = _AGREEMENT_DECAY * agreement.get(name, 0) + value
        found = dict.fromkeys(suspects(agreement), OPPOSING) if self._settings.aggregation.rule == "filtered" else {}
        found |= dict.fromkeys(state.progression.mislabelling, MISLABELLING)
        return {name: found[name] for name in payloads if name in found}

    def _at_short_edges(self, senders: Collection[str], edge_of: Mapping[str, int]) -> dict[str, str]:
        """Return the sensors whose edge has too few updates for the rule, with that reason."""
        edges = [[name for name in senders if edge_of[name] == n] for n in range(self._settings.aggregation.edges)]
        return {name: "too few updates at its edge" for edge in edges if self._too_few(len(edge)) for name in edge}

    def _clipping_bound(self, state: RunState, payloads: Mapping[str, Payload]) -> float:
        """Record each delta's L2 norm, and return the median of the sensors' latest. Only `filtered` clips."""
        # Over all sensors, since the Byzantine ones may be most of a small round, cluster or edge.
        norms = state.progression.lengths
        norms |= {name: float(np.linalg.norm(each.delta)) for name, each in payloads.items()}
        if self._settings.aggregation.rule != "filtered":
            return np.inf
        return float(np.quantile(list(norms.values()) or [0], 0.5, method="lower"))

    def _weigh(self, model: GlobalModel, payload: Payload, staleness: int) -> Contribution:
        """Measure an update's merit, and discount it by (1 + staleness)^-a, as FedAsync does (Xie et al. 2019)."""
        merit = 1.0
        if self._validator and self._settings.aggregation.weights == "performance":
            moved = self._layout.flatten(model.weights) + payload.delta
            merit = self._validator(self._layout.restore(model.weights, moved))
        discount = (1 + staleness) ** -self._settings.federation.staleness_exponent
        return Contribution(payload.counts, payload.delta, merit, discount)

    def _server_step(self, model: GlobalModel, delta: Floats, momentum: float) -> None:
        model.velocity = momentum * model.velocity + delta
        step = momentum * model.velocity + delta
        moved = (self._layout.flatten(model.weights) + step) * (1 - self._settings.aggregation.shrinkage)
        model.weights = self._layout.restore(model.weights, moved)

    def _update_clusters(self, state: RunState, left_out: Mapping[str, str]) -> None:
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


def clip(update: Contribution, bound: float) -> Contribution:
    """Return `update` scaled by min(1, bound / |delta|).

    >>> clip(Contribution(np.ones(1), np.array([3.0, 4.0])), bound=1).scale
    0.2
    """
    factor = min(bound / max(float(np.linalg.norm(update.delta)), 1e-30), 1)
    return replace(update, scale=float(np.float32(update.scale)) * factor)


def _among(groups: Sequence[Sequence[str]], present: Collection[str]) -> list[list[str]]:
    """Return the members of each group that are present, where those are still a group."""
    members = ([name for name in group if name in present] for group in groups)
    return [group for group in members if len(group) > 1]


def _with_shared_votes(updates: Mapping[str, Contribution], groups: Sequence[Sequence[str]]) -> dict[str, Contribution]:
    """Give the updates of each group one vote between them."""
    votes = {name: 1 / len(group) for group in _among(groups, updates) for name in group}
    return {name: replace(each, vote=votes.get(name, 1.0)) for name, each in updates.items()}


def aggregate(updates: Sequence[Contribution], layout: Layout, settings: Settings) -> Floats:
    """Return the (layout.size,) float32 delta that the rule gives. A head row is combined among its label's holders."""
    updates = [each for each in updates if each.counts.any()]
    if not updates:
        return np.zeros(layout.size, np.float32)
    rule, byzantine = settings.aggregation.rule, allowed_faulty(settings, len(updates))
    deltas = np.stack([each.delta for each in updates])
    counts = np.array([each.counts for each in updates], np.float64)
    scales = np.array([each.scale for each in updates], np.float32)
    if rule in BY_COORDINATE:
        deltas *= scales[:, None]
        return _by_coordinate(deltas, counts > 0, len(deltas) if rule == "median" else byzantine, layout)
    by_sensor, by_label = _weights(counts, np.array([each.merit for each in updates]), settings)
    votes = np.array([each.vote for each in updates])
    by_sensor, by_label = by_sensor * votes, by_label * votes[:, None]
    if rule in ("krum", "multi-krum"):
        chosen = krum(deltas, byzantine, 1 if rule == "krum" else max(len(deltas) - byzantine, 1))
        kept = np.isin(np.arange(len(deltas)), chosen)
        by_sensor, by_label = by_sensor * kept, by_label * kept[:, None]
    delta = (_shares(by_sensor) * scales) @ deltas
    for rows, weights in zip(layout.head_rows, by_label.T, strict=True):
        delta[rows] = (_shares(weights) * scales) @ deltas[:, rows]
    return delta


def _by_coordinate(deltas: Floats, held: Flags, cut: int, layout: Layout) -> Floats:
    delta = trimmed_mean(deltas, cut)
    for rows, holders in zip(layout.head_rows, held.T, strict=True):
        delta[rows] = trimmed_mean(deltas[:, rows][holders], cut) if holders.any() else 0
    return delta


def _weights(counts: Floats, merits: Floats, settings: Settings) -> tuple[Floats, Floats]:
    """Return weights of shapes (sensors,) and (sensors, labels): eqs. 2, 6 and 11 of the FDL paper."""
    if settings.aggregation.weights == "size":
        totals = sizes(counts, _FILTERED_CAP) if settings.aggregation.rule == "filtered" else sizes(counts)
        return totals, capped(counts)
    return merits, merits[:, None] * (counts > 0)


def _shares(weights: Floats) -> Floats:
    return (weights / (weights.sum() or 1)).astype(np.float32)


def _median_claim(payloads: Mapping[str, Payload], name: str) -> float | None:
    claims = [each.tensors[name][0] for each in payloads.values() if name in each.tensors]
    return float(np.median(claims)) if claims else None


def through_edges(
    updates: Mapping[str, Contribution], edge_of: Mapping[str, int], layout: Layout, settings: Settings
) -> tuple[Floats, int]:
    """Apply the rule at each edge, and return the cloud's average of the edges and their number."""
    passed_on = []
    for edge in sorted({edge_of[sensor] for sensor in updates}):
        own = [each for sensor, each in updates.items() if edge_of[sensor] == edge]
        votes = np.array([each.vote for each in own])
        counts = votes @ capped(np.array([each.counts for each in own], np.float64))
        merit = float(votes @ [each.merit for each in own])
        passed_on.append(Contribution(counts, aggregate(own, layout, settings), merit))
    # Without validation every merit is one, so an edge's is its number of sensors.
    weights = "size" if settings.aggregation.weights == "size" else "performance"
    cloud = settings.changed(aggregation={"rule": "mean", "weights": weights})
    return aggregate(passed_on, layout, cloud), len(passed_on)


def _by_cluster(state: RunState, senders: Collection[str]) -> Iterator[tuple[GlobalModel, list[str]]]:
    """Yield each model that has updates, with their senders. Without clusters, all train the shared model."""
    for index, model in enumerate(state.clusters or [state.shared]):
        if members := [name for name in senders if not state.clusters or state.progression.clusters.get(name) == index]:
            yield model, members


def cluster(directions: Mapping[str, Floats], count: int) -> dict[str, int]:
    """Return each sensor's cluster: average linkage on the cosines of the centred directions (FDL paper, section
    3.3).
    """
    names = sorted(directions)
    if len(names) <= count:
        return {name: index for index, name in enumerate(names)}
    vectors = np.stack([directions[name] for name in names])
    distances = np.maximum(1 - cosines(vectors - vectors.mean(axis=0)), 0)
    tree = hierarchy.linkage(squareform(distances, checks=False), "average")
    return dict(zip(names, hierarchy.cut_tree(tree, count)[:, 0].tolist(), strict=True))
