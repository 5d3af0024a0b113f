"""The coordinator of a run: Algorithm 1 of the LSNet paper, with the FDL paper's choice of sensors by resources."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.federated.admission import Answers, Exchange, Gate
from rfwarden.federated.finalisation import Finaliser
from rfwarden.federated.messages import Condition, RoundRecord, Task
from rfwarden.federated.payload import Layout
from rfwarden.federated.run_config import RunConfig, bundled_start
from rfwarden.federated.state import RunState
from rfwarden.federated.strategies import Strategy, Validator
from rfwarden.federated.transport import Transport
from rfwarden.model.file import pack
from rfwarden.model.model import Model
from rfwarden.privacy.estimates import PrivateFinaliser

LEAST_FITNESS = 0.2
"""The fittest sensor is asked at most five times as often as any other, whatever either claims."""
_ENOUGH_MEMORY_BYTES = 1e9
_ENOUGH_BATTERY = 0.5


class Coordinator:
    """Runs the rounds, for sensors in this process or across a network. It never sees a sensor's example.

    Call `initialise_head`, then `train_round` until `is_done`, then `finalise`. `state` can be saved between any two
    calls.
    """

    def __init__(
        self,
        run: str,
        config: RunConfig,
        state: RunState,
        gate: Gate,
        transport: Transport,
        log: Callable[[RoundRecord], None],
        seed: int,
        validator: Validator | None = None,
    ) -> None:
        self._config = config
        self._settings = settings = config.settings
        self._gate = gate
        self._transport = transport
        self._log = log
        self._seed = seed
        self._validator = validator
        self._exchange = Exchange(run, settings.federation, gate, transport)
        layout = Layout(state.shared.weights, settings.network.trained)
        self._schemas = {task: config.payload_schema(task, layout.size) for task in Task}
        self._strategy = Strategy(layout, settings, seed, validator)
        self.state = state

    @property
    def is_done(self) -> bool:
        """Whether all rounds are finished, or the loss has not fallen for `training.patience` rounds."""
        training, progression = self._settings.training, self.state.progression
        if training.patience and len(progression.losses) > training.patience:
            before, since = progression.losses[: -training.patience], progression.losses[-training.patience :]
            if min(since) > (1 - training.tolerance) * min(before):
                return True
        return progression.rounds_finished >= training.rounds

    @property
    def needs_head_initialisation(self) -> bool:
        """Whether `initialise_head` has work left. Only a bundled network, known by its side inputs, needs it."""
        return bool(self._config.spec.architecture.side_inputs) and not self.state.progression.opened

    def initialise_head(self) -> None:
        """Prepare a bundled network for the run's labels, so that training does not undo what it knows."""
        if self.needs_head_initialisation:
            finaliser, shared = self._finaliser(), self.state.shared
            shared.weights = finaliser.initialise_head(shared.weights)
            self.state.progression.mislabelling = finaliser.mislabelling
            self.state.progression.opened = True

    def train_round(self) -> RoundRecord:
        """Choose sensors, send plans, and aggregate the answers. A round with too few updates does not count."""
        state, number = self.state, self.state.progression.rounds_finished
        # Until most sensors have sent a delta, the Byzantine ones could set the clipping bound.
        unheard = len(self._reachable()) // 2 + 1 - len(state.progression.lengths)
        fewest, buffer = unheard * (self._settings.aggregation.rule == "filtered"), self._settings.federation.buffer
        chosen = self._choose(number, fewest)
        for index, trained in enumerate((state.shared, *state.clusters), -1):
            if sensors := [name for name in chosen if state.progression.clusters.get(name, -1) == index]:
                self._exchange.issue(
                    number, Task.TRAIN, sensors, pack(trained.weights, None), self._schemas[Task.TRAIN]
                )
        answers = self._exchange.gather(number, Task.TRAIN, buffer and max(buffer, fewest))
        record = answers.record
        if answers.payloads:
            record = self._strategy.apply(state, answers, self._gate.sensors)
            if self._validator:
                record = replace(record, accuracy=self._validator(state.shared.weights))
        self._log(record)
        return record

    def finalise(self, data: str) -> Model:
        """Make a model of the shared weights. `data` describes the examples, for its file."""
        return self._finaliser().model(self.state.shared.weights, data)

    def finalise_clusters(self, data: str) -> dict[str, Model]:
        """For each sensor in a cluster, the cluster's model."""
        models: dict[str, Model] = {}
        for index, trained in enumerate(self.state.clusters):
            members = [name for name, cluster in self.state.progression.clusters.items() if cluster == index]
            model = self._finaliser(members).model(trained.weights, f"{data}; a cluster of {len(members)}")
            models |= dict.fromkeys(members, model)
        return models

    def _reachable(self) -> dict[str, Condition]:
        conditions = self._transport.conditions()
        return {name: conditions[name] for name in self._gate.sensors if name in conditions}

    def _choose(self, number: int, fewest: int) -> list[str]:
        """Return the idle sensors to ask in round `number`: at least `fewest`, if there are that many."""
        federation, progression, busy = self._settings.federation, self.state.progression, self._exchange.busy
        idle = {name: condition for name, condition in self._reachable().items() if name not in busy}
        count = max(federation.sensors_per_round - len(busy), fewest, 0) if federation.sensors_per_round else len(idle)
        rng = np.random.default_rng([self._seed, number])
        if federation.choice == "random":
            return choose(dict.fromkeys(idle, Condition()), {}, count, rng)
        chosen = choose(idle, progression.waited, count, rng)
        progression.waited = {name: progression.waited.get(name, 0) + 1 for name in idle.keys() - chosen}
        return chosen

    def _finaliser(self, members: Collection[str] | None = None) -> Finaliser | PrivateFinaliser:
        def ask(task: Task, tensors: Tensors, with_held_out: bool) -> Answers:
            number = self.state.progression.rounds_finished
            self._exchange.withdraw()
            self._exchange.issue(number, task, self._reachable(), tensors, self._schemas[task], with_held_out)
            return self._exchange.gather(number, task)

        if self._config.private:
            return PrivateFinaliser(self._config, bundled_start(self._settings.network), ask, self._log)
        return Finaliser(self._config.spec, self._settings, ask, self._log, members)


def choose(
    conditions: Mapping[str, Condition], waited: Mapping[str, int], count: int, rng: np.random.Generator
) -> list[str]:
    """Return the `count` sensors with the highest fitness x (rounds waited + 1) (FDL paper, section 4.1).

    >>> sensors = {"busy": Condition(cpu_load=0.9), "idle": Condition()}
    >>> choose(sensors, {}, 1, np.random.default_rng(0)), choose(sensors, {"busy": 9}, 1, np.random.default_rng(0))
    (['idle'], ['busy'])
    """
    names = [sorted(conditions)[index] for index in rng.permutation(len(conditions))]  # ties fall at random
    usual_link = float(np.median(np.nan_to_num([each.link_bytes_per_s for each in conditions.values()] or [1])))
    priority = {name: _fitness(conditions[name], usual_link) * (waited.get(name, 0) + 1) for name in names}
    return sorted(sorted(names, key=priority.__getitem__, reverse=True)[:count])


def _fitness(condition: Condition, usual_link: float) -> float:
    """Return the scarcest resource as a share of what is enough, between `LEAST_FITNESS` and 1."""
    resources = (
        1 - condition.cpu_load,
        condition.free_memory_bytes / _ENOUGH_MEMORY_BYTES,
        condition.battery / _ENOUGH_BATTERY,
        condition.link_bytes_per_s / max(usual_link, 1),
    )
    return float(np.clip(np.nan_to_num(resources).min(), LEAST_FITNESS, 1))
