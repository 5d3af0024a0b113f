"""Admission: issuing plans, and accepting only a signed, timely and well-formed answer to each.

`Gate` holds the trust decisions, with no I/O and no clock. `Exchange` moves plans and updates through it.
"""

import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from rfwarden.core.arrays import Flags, Tensors, digest
from rfwarden.federated.messages import Plan, Reason, Refusal, RoundRecord, SignedUpdate, Task
from rfwarden.federated.payload import Payload, PayloadSchema, decode
from rfwarden.federated.settings import FederationSettings
from rfwarden.federated.transport import Transport

_REMEMBERED = 64  # closed plans for each sensor, only so that a refusal can say why


@dataclass(frozen=True)
class Member:
    """An enrolled sensor, as the gate knows it."""

    key: Ed25519PublicKey
    barred: Reason | None = None
    """Why it may not contribute, if it may not."""
    labels: Flags | bool = True
    """(labels,) flags of the labels that it may teach, or True for all."""


class Gate:
    """Lets through only an update that a member in good standing signed in answer to its own open plan."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        """`members` may change at any time."""
        self._members = members
        self._open: dict[tuple[str, str], Plan] = {}
        self._closed: defaultdict[str, deque[tuple[str, Reason]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    @property
    def sensors(self) -> list[str]:
        return sorted(self._members)

    def member(self, sensor: str) -> Member:
        """Return the sensor's entry, or raise `Refusal` if it may not contribute now."""
        if (member := self._members.get(sensor)) is None:
            raise Refusal(Reason.UNKNOWN_SENSOR)
        if member.barred:
            raise Refusal(member.barred)
        return member

    def open(self, plan: Plan) -> None:
        self._open[plan.sensor, plan.nonce] = plan

    def close(self, plan: Plan, reason: Reason = Reason.EXPIRED) -> None:
        """Close the plan, so that a later answer to it is refused with `reason`."""
        if self._open.pop((plan.sensor, plan.nonce), None):
            self._closed[plan.sensor].append((plan.nonce, reason))

    def answer(self, update: SignedUpdate, now: float) -> Plan:
        """Close and return the plan that `update` answers, or raise `Refusal` and leave the plan open."""
        try:
            self.member(update.sensor).key.verify(update.signature, update.signed_bytes())
        except InvalidSignature:
            raise Refusal(Reason.BAD_SIGNATURE) from None
        plan = self._open.get((update.sensor, update.nonce))
        if plan is None or (plan.run, plan.round) != (update.run, update.round):
            raise Refusal(dict(self._closed[update.sensor]).get(update.nonce, Reason.NO_OPEN_PLAN))
        if now > plan.expires_at:
            raise Refusal(Reason.EXPIRED)
        if update.base_model != plan.base_model:
            raise Refusal(Reason.WRONG_BASE)
        self.close(plan, Reason.REPLAY)
        return plan


@dataclass(frozen=True)
class Answers:
    """The outcome of one exchange."""

    payloads: dict[str, Payload]
    """What was admitted, in the order of the sensors' names."""
    record: RoundRecord


class Exchange:
    """Sends plans and collects their answers. A sensor has at most one open plan, so none can fill a round alone."""

    def __init__(self, run: str, limits: FederationSettings, gate: Gate, transport: Transport) -> None:
        self._run = run
        self._limits = limits
        self._gate = gate
        self._transport = transport
        self._open: dict[str, tuple[Plan, PayloadSchema]] = {}

    @property
    def busy(self) -> set[str]:
        """The sensors that have an open plan."""
        return set(self._open)

    def issue(
        self,
        number: int,
        task: Task,
        sensors: Iterable[str],
        tensors: Tensors,
        schema: PayloadSchema,
        with_held_out: bool = False,
    ) -> None:
        """Send each sensor a plan for round `number`, with a fresh nonce. Its answer must fit `schema`."""
        base, expires_at = digest(tensors), self._transport.now() + self._limits.plan_lifetime_s
        for sensor in sensors:
            plan = Plan(self._run, number, sensor, task, base, expires_at, secrets.token_hex(16), with_held_out)
            self._transport.send(plan, tensors)
            self._gate.open(plan)
            self._open[sensor] = plan, schema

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
        """Return the update's payload and its staleness in rounds, or raise `Refusal`."""
        plan = self._gate.answer(update, self._transport.now())
        schema = self._open.pop(plan.sensor)[1]
        if number - plan.round > self._limits.most_stale:
            raise Refusal(Reason.STALE)
        return decode(update.payload, schema, self._limits.most_examples), number - plan.round
