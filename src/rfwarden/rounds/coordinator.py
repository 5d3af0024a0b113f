"""The coordinator: Algorithm 1 of the LSNet paper, with the FDL paper's methods."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Condition, Task
from rfwarden.model.file import pack
from rfwarden.model.model import Model
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.closing import Closing
from rfwarden.rounds.exchange import Answers, Exchange
from rfwarden.rounds.merging import Merger, Validator
from rfwarden.rounds.private.closing import PrivateClosing
from rfwarden.rounds.records import RoundRecord
from rfwarden.rounds.scheduling import choose
from rfwarden.rounds.start import bundled_start
from rfwarden.rounds.state import RunState
from rfwarden.rounds.transport import Transport
from rfwarden.trust.gate import Gate
from rfwarden.updates.layout import Layout


class Coordinator:
    """Never sees a sensor's example. The same class serves sensors in this process and across a network.

    Call `open`, then `train_round` until `is_done`, then `close`. `state` can be saved between any two calls.
    """

    def __init__(
        self,
        run: str,
        charter: Charter,
        state: RunState,
        gate: Gate,
        transport: Transport,
        log: Callable[[RoundRecord], None],
        seed: int,
        validator: Validator | None = None,
    ) -> None:
        self._charter = charter
        self._settings = settings = charter.settings
        self._gate = gate
        self._transport = transport
        self._log = log
        self._seed = seed
        self._validator = validator
        self._exchange = Exchange(run, settings.federation, gate, transport)
        layout = Layout(state.shared.weights, settings.network.trained)
        self._forms = {task: charter.form(task, layout.size) for task in Task}
        self._merger = Merger(layout, settings, seed, validator)
        self.state = state

    @property
    def is_done(self) -> bool:
        training, progression = self._settings.training, self.state.progression
        if training.patience and len(progression.losses) > training.patience:
            before, since = progression.losses[: -training.patience], progression.losses[-training.patience :]
            if min(since) > (1 - training.tolerance) * min(before):
                return True
        return progression.rounds_finished >= training.rounds

    @property
    def needs_opening(self) -> bool:
        """Only a bundled network does, and only those have side inputs."""
        return bool(self._charter.blueprint.architecture.side_inputs) and not self.state.progression.opened

    def open(self) -> None:
        """Prepare a bundled network for the run's labels, so that training does not undo what it knows."""
        if self.needs_opening:
            closing, shared = self._closing(), self.state.shared
            shared.weights = closing.opened(shared.weights)
            self.state.progression.mislabelling = closing.mislabelling
            self.state.progression.opened = True

    def train_round(self) -> RoundRecord:
        """A round in which too few updates are admitted changes nothing, and does not count."""
        state, number = self.state, self.state.progression.rounds_finished
        # Until most sensors have sent a change, the faulty ones could set the length that changes are clipped to.
        unheard = len(self._reachable()) // 2 + 1 - len(state.progression.lengths)
        fewest, buffer = unheard * (self._settings.aggregation.rule == "filtered"), self._settings.federation.buffer
        chosen = self._choose(number, fewest)
        for index, lineage in enumerate((state.shared, *state.clusters), -1):
            if sensors := [name for name in chosen if state.progression.clusters.get(name, -1) == index]:
                self._exchange.issue(number, Task.TRAIN, sensors, pack(lineage.weights, None), self._forms[Task.TRAIN])
        answers = self._exchange.gather(number, Task.TRAIN, buffer and max(buffer, fewest))
        record = answers.record
        if answers.payloads:
            record = self._merger.merge(state, answers, self._gate.sensors)
            if self._validator:
                record = replace(record, accuracy=self._validator(state.shared.weights))
        self._log(record)
        return record

    def close(self, data: str) -> Model:
        """Make a model of the shared weights. `data` describes the examples, for its file."""
        return self._closing().model(self.state.shared.weights, data)

    def close_clusters(self, data: str) -> dict[str, Model]:
        """For each sensor in a cluster, the cluster's model."""
        models: dict[str, Model] = {}
        for index, lineage in enumerate(self.state.clusters):
            members = [name for name, cluster in self.state.progression.clusters.items() if cluster == index]
            model = self._closing(members).model(lineage.weights, f"{data}; a cluster of {len(members)}")
            models |= dict.fromkeys(members, model)
        return models

    def _reachable(self) -> dict[str, Condition]:
        conditions = self._transport.conditions()
        return {name: conditions[name] for name in self._gate.sensors if name in conditions}

    def _choose(self, number: int, fewest: int) -> list[str]:
        federation, progression, busy = self._settings.federation, self.state.progression, self._exchange.busy
        idle = {name: condition for name, condition in self._reachable().items() if name not in busy}
        count = max(federation.sensors_per_round - len(busy), fewest, 0) if federation.sensors_per_round else len(idle)
        rng = np.random.default_rng([self._seed, number])
        if federation.choice == "random":
            return choose(dict.fromkeys(idle, Condition()), {}, count, rng)
        chosen = choose(idle, progression.waited, count, rng)
        progression.waited = {name: progression.waited.get(name, 0) + 1 for name in idle.keys() - chosen}
        return chosen

    def _closing(self, members: Collection[str] | None = None) -> Closing | PrivateClosing:
        def ask(task: Task, tensors: Tensors, with_held_out: bool) -> Answers:
            number = self.state.progression.rounds_finished
            self._exchange.withdraw()
            self._exchange.issue(number, task, self._reachable(), tensors, self._forms[task], with_held_out)
            return self._exchange.gather(number, task)

        if self._charter.private:
            return PrivateClosing(self._charter, bundled_start(self._settings.network), ask, self._log)
        return Closing(self._charter.blueprint, self._settings, ask, self._log, members)
