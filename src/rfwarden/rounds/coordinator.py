"""The coordinator: Algorithm 1 of the LSNet paper, then the closing rounds."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.messages import Plan, Reason, Refusal, Task, digest
from rfwarden.core.settings import Settings
from rfwarden.model.file import pack
from rfwarden.model.gallery import Gallery
from rfwarden.model.model import Blueprint, Manifest, Model
from rfwarden.rounds import closing
from rfwarden.rounds.transport import Transport
from rfwarden.trust.gate import Gate
from rfwarden.updates.averaging import federated_average
from rfwarden.updates.payload import Payload, Shapes, decode


@dataclass(frozen=True)
class RoundRecord:
    round: int
    task: Task
    admitted: tuple[str, ...]
    refused: tuple[tuple[str, Reason], ...]
    bytes_received: int


class Coordinator:
    """Never sees an example. The same class serves sensors in this process and across a network."""

    def __init__(
        self,
        run: str,
        blueprint: Blueprint,
        settings: Settings,
        gate: Gate,
        transport: Transport,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._run = run
        self._blueprint = blueprint
        self._settings = settings
        self._gate = gate
        self._transport = transport
        self._clock = clock
        self.records: list[RoundRecord] = []

    def train_round(self, number: int, weights: Tensors, rng: np.random.Generator) -> Tensors:
        """The global weights after one more round. They stay as they were if no update is admitted."""
        sensors = self._gate.sensors
        chosen = sorted(rng.permutation(len(sensors))[: self._settings.federation.sensors_per_round])
        shapes = {name: value.shape for name, value in weights.items()}
        payloads = self._ask(number, Task.TRAIN, [sensors[i] for i in chosen], pack(weights, None), shapes)
        return federated_average(weights, payloads) if payloads else weights

    def close(self, number: int, weights: Tensors, data: str) -> Model:
        """Make a model of `weights`. Its thresholds come from recordings that neither network nor gallery saw."""
        gallery = self._gallery(number, weights, with_held_out=False)
        shapes = closing.answer_shapes(Task.SCORES, self._blueprint, gallery.evidence)
        scores = self._ask(number, Task.SCORES, self._gate.sensors, pack(weights, gallery), shapes)
        share = self._settings.verdict.wrong_rejections
        found = {evidence: closing.pooled_threshold(scores, evidence, share) for evidence in gallery.evidence}
        manifest = Manifest(
            **dict(self._blueprint),
            thresholds={evidence: threshold for evidence, (threshold, _) in found.items()},
            wrong_rejections=found[gallery.evidence[0]][1],
            data=data,
        )
        return Model(manifest, weights, self._gallery(number, weights, with_held_out=True))

    def _gallery(self, number: int, weights: Tensors, with_held_out: bool) -> Gallery:
        def gather(task: Task, gallery: Gallery | None) -> list[Payload]:
            shapes = closing.answer_shapes(task, self._blueprint, ())
            payloads = self._ask(number, task, self._gate.sensors, pack(weights, gallery), shapes, with_held_out)
            for index, label in enumerate(self._blueprint.labels):
                if not any(payload.counts[index] for payload in payloads):
                    cause = f"no sensor that holds it sent {task.value} that could be admitted"
                    raise InputError(f"label {label!r}", cause, "Check those sensors, or leave the label out")
            return payloads

        gallery = closing.pooled_gallery(gather(Task.STATISTICS, None), self._blueprint, self._settings.training.alpha)
        return closing.with_pooled_spreads(gallery, gather(Task.SPREADS, gallery))

    def _ask(
        self,
        number: int,
        task: Task,
        sensors: Sequence[str],
        tensors: Tensors,
        shapes: Shapes,
        with_held_out: bool = False,
    ) -> list[Payload]:
        """Issue plans, and return what is admitted, in the order of the sensors' names."""
        limits, labels = self._settings.federation, len(self._blueprint.labels)
        base, expires_at = digest(tensors), self._clock() + limits.plan_lifetime_s
        plans = [
            Plan(self._run, number, s, task, base, expires_at, secrets.token_hex(16), with_held_out) for s in sensors
        ]
        for plan in plans:
            self._gate.open(plan)
        admitted, refused, received = {}, [], 0
        try:
            for update in self._transport.exchange(plans, tensors):
                received += len(update.payload)
                try:
                    plan = self._gate.answer(update, self._clock())
                    admitted[plan.sensor] = decode(update.payload, shapes, labels, limits.most_examples)
                except Refusal as refusal:
                    refused.append((update.sensor, refusal.reason))
        finally:
            for plan in plans:
                self._gate.close(plan)
        self.records.append(RoundRecord(number, task, tuple(sorted(admitted)), tuple(refused), received))
        return [admitted[sensor] for sensor in sorted(admitted)]
