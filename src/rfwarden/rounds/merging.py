"""Applying the admitted updates of a training round to the run's models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.core.mixes import fewest_updates
from rfwarden.core.settings import Settings
from rfwarden.rounds.closing import MISLABELLING
from rfwarden.rounds.exchange import Answers
from rfwarden.rounds.records import RoundRecord
from rfwarden.rounds.state import Lineage, RunState
from rfwarden.updates.aggregation import Contribution, aggregate, through_edges
from rfwarden.updates.clustering import cluster
from rfwarden.updates.layout import Layout
from rfwarden.updates.payload import Payload
from rfwarden.updates.screening import agreements, suspects
from rfwarden.updates.sketch import Sketcher

Validator = Callable[[Tensors], float]
"""The accuracy of weights on the coordinator's own recordings."""

TOO_FEW = "too few updates for the rule"
_MEMORY = 0.7  # of a sensor's direction, from one update to the next
_AGREEMENT_MEMORY = 0.95  # longer, as honest updates agree most in the first rounds


class Merger:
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
        progression.lengths |= {name: float(np.linalg.norm(each.bulk)) for name, each in payloads.items()}
        longest = float(np.quantile(list(progression.lengths.values()) or [0], 0.5, method="lower"))
        edge_of = {name: index * aggregation.edges // len(sensors) for index, name in enumerate(sensors)}
        for edge in range(aggregation.edges):
            own_edge = [name for name in payloads if edge_of[name] == edge]
            if len(own_edge) < fewest_updates(self._settings, len(own_edge)):
                left_out |= dict.fromkeys(own_edge, "too few updates at its edge")
        used, edges = {name: each for name, each in payloads.items() if name not in left_out}, 0
        for index, lineage in enumerate(state.clusters or [state.shared]):
            own = {
                name: each
                for name, each in used.items()
                if not state.clusters or progression.clusters.get(name) == index
            }
            if not own:
                continue
            contributions = {
                name: self._weigh(lineage, own[name], answers.record.staleness[name], longest) for name in own
            }
            if aggregation.edges:
                change, count = through_edges(contributions, edge_of, self._layout, self._settings)
                edges += count
            else:
                change = aggregate(list(contributions.values()), self._layout, self._settings)
            # Momentum makes up for the steps that averaging loses, and a lone sensor loses none.
            self._step(lineage, change, aggregation.momentum if len(own) > 1 else 0)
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
        sketches = {name: self._sketch(each.bulk) for name, each in payloads.items()}
        for name, sketch in sketches.items():
            unit = sketch / max(np.linalg.norm(sketch), np.float32(1e-30))
            state.directions[name] = _MEMORY * state.directions.get(name, 0) + (1 - _MEMORY) * unit
        agreement = state.progression.agreement
        for name, value in agreements(sketches).items():
            agreement[name] = _AGREEMENT_MEMORY * agreement.get(name, 0) + value
        found = suspects(state.directions, agreement) if self._settings.aggregation.rule == "filtered" else {}
        found |= dict.fromkeys(state.progression.mislabelling, MISLABELLING)
        return {name: found[name] for name in payloads if name in found}

    def _weigh(self, lineage: Lineage, payload: Payload, staleness: int, longest: float) -> Contribution:
        merit = 1.0
        if self._validator and self._settings.aggregation.weights == "performance":
            moved = self._layout.flatten(lineage.weights) + payload.bulk
            merit = self._validator(self._layout.restore(lineage.weights, moved))
        freshness = (1 + staleness) ** -self._settings.federation.staleness_exponent
        return Contribution(payload.counts, payload.bulk, merit, freshness, longest)

    def _step(self, lineage: Lineage, change: Floats, momentum: float) -> None:
        lineage.velocity = momentum * lineage.velocity + change
        step = momentum * lineage.velocity + change  # Nesterov's
        moved = (self._layout.flatten(lineage.weights) + step) * (1 - self._settings.aggregation.shrinkage)
        lineage.weights = self._layout.restore(lineage.weights, moved)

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
        vectors = [self._layout.flatten(lineage.weights) for lineage in state.clusters]
        mean = np.average(vectors, axis=0, weights=np.bincount(list(members.values())))
        state.shared.weights = self._layout.restore(state.shared.weights, mean)


def _median(payloads: Mapping[str, Payload], name: str) -> float | None:
    claims = [each.tensors[name][0] for each in payloads.values() if name in each.tensors]
    return float(np.median(claims)) if claims else None
