"""Issuing plans, and admitting or refusing what comes back."""

import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Plan, Reason, Refusal, SignedUpdate, Task, digest
from rfwarden.core.settings import FederationSettings
from rfwarden.rounds.records import RoundRecord
from rfwarden.rounds.transport import Transport
from rfwarden.trust.gate import Gate
from rfwarden.updates.payload import Form, Payload, decode


@dataclass(frozen=True)
class Answers:
    payloads: dict[str, Payload]
    """What was admitted, in the order of the sensors' names."""
    record: RoundRecord


class Exchange:
    """A sensor has at most one open plan, so none can fill a round by being quick."""

    def __init__(self, run: str, limits: FederationSettings, gate: Gate, transport: Transport) -> None:
        self._run = run
        self._limits = limits
        self._gate = gate
        self._transport = transport
        self._open: dict[str, tuple[Plan, Form]] = {}

    @property
    def busy(self) -> set[str]:
        return set(self._open)

    def issue(
        self, number: int, task: Task, sensors: Iterable[str], tensors: Tensors, form: Form, with_held_out: bool = False
    ) -> None:
        base, expires_at = digest(tensors), self._transport.now() + self._limits.plan_lifetime_s
        for sensor in sensors:
            plan = Plan(self._run, number, sensor, task, base, expires_at, secrets.token_hex(16), with_held_out)
            self._transport.send(plan, tensors)
            self._gate.open(plan)
            self._open[sensor] = plan, form

    def withdraw(self) -> None:
        """Close every open plan."""
        for sensor in list(self._open):
            self._gate.close(self._open.pop(sensor)[0], Reason.WITHDRAWN)

    def gather(self, number: int, task: Task, enough: int | None = None) -> Answers:
        """Wait until `enough` updates are admitted, or no plan is open."""
        began, uploads = self._transport.now(), Counter[str]()
        admitted: dict[str, tuple[Payload, int]] = {}
        refused: list[tuple[str, Reason]] = []
        missing, asked = [], tuple(sorted(self._open))
        while self._open and len(admitted) != enough:
            if update := self._transport.receive(min(plan.expires_at for plan, _ in self._open.values())):
                try:
                    admitted[update.sensor] = self._admit(update, number)
                except Refusal as refusal:
                    if refusal.reason is not Reason.WITHDRAWN:  # honest work that training ended without
                        refused.append((update.sensor, refusal.reason))
                uploads[update.sensor] += len(update.payload)
            # Also after an update, or a flood of refused ones would hold the round open.
            for plan, _ in list(self._open.values()):
                if self._transport.now() >= plan.expires_at or not self._transport.awaited(plan):
                    self._gate.close(self._open.pop(plan.sensor)[0])
                    missing.append(plan.sensor)
        for sensor, (payload, age) in list(admitted.items()):
            try:  # again, as it may have been revoked while the round waited for others
                admitted[sensor] = replace(payload, counts=payload.counts * self._gate.member(sensor).labels), age
            except Refusal as refusal:
                refused.append((sensor, refusal.reason))
                del admitted[sensor]
        names = sorted(admitted)
        staleness, took_s = {name: admitted[name][1] for name in names}, self._transport.now() - began
        record = RoundRecord(
            number, task, asked, tuple(names), tuple(refused), tuple(missing), dict(uploads), staleness, took_s
        )
        return Answers({name: admitted[name][0] for name in names}, record)

    def _admit(self, update: SignedUpdate, number: int) -> tuple[Payload, int]:
        plan = self._gate.answer(update, self._transport.now())
        form = self._open.pop(plan.sensor)[1]
        if number - plan.round > self._limits.most_stale:
            raise Refusal(Reason.STALE)
        return decode(update.payload, form, self._limits.most_examples), number - plan.round
