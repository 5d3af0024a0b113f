"""Running a federation in this process, from each sensor's examples to a model.

The coordinator, the admission checks and the signed messages are those of a real fleet; only the transport differs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import TypeAdapter

from rfwarden.core.arrays import Floats
from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.admission import Gate, Member
from rfwarden.federated.attacks import Attacks, apply_attack
from rfwarden.federated.coordinator import Coordinator
from rfwarden.federated.messages import Condition, Reason, RoundRecord
from rfwarden.federated.participant import Participant, PlainWorker, Trainer, Worker
from rfwarden.federated.run_config import RunConfig, Start, bundled_start
from rfwarden.federated.settings import Settings
from rfwarden.federated.settings_validation import validate_settings
from rfwarden.federated.state import Checkpoint, RunState
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.federated.strategies import TOO_FEW
from rfwarden.federated.transport import InProcess
from rfwarden.learn.personal import Recordings, personalise
from rfwarden.learn.trainer import TorchTrainer, choose_device
from rfwarden.model.file import unpack
from rfwarden.model.model import Model
from rfwarden.privacy.worker import Allowance, PrivateWorker, validate_private_config

_REMEDIES = {
    **dict.fromkeys((Reason.NOT_FINITE, Reason.OUT_OF_BOUNDS), "Training diverged, so lower training.learning_rate"),
    Reason.BAD_COUNT: "Raise federation.most_examples",
    Reason.STALE: "Raise federation.most_stale",
}
_RECORDS = TypeAdapter(list[RoundRecord])


@dataclass(frozen=True)
class Federated:
    """The result of a run."""

    model: Model
    site_models: dict[str, Model]
    """Each sensor's personal model or else its cluster's, where the settings ask for either."""
    records: list[RoundRecord]
    resumed_after: int
    """How many rounds an interrupted run had finished."""
    unit_s: float | None = None
    """The length of the units for which the model's epsilon holds. None for whole recordings."""


class Federation:
    """A coordinator, and a participant for each sensor."""

    def __init__(
        self,
        run: str,
        sensors: Mapping[str, ExampleSet],
        start: Start,
        settings: Settings,
        seed: int = 0,
        device: str = "auto",
        checkpoint: Checkpoint | None = None,
        validation: ExampleSet | None = None,
        attacks: Attacks | None = None,
        allowances: Mapping[str, Allowance] | None = None,
    ) -> None:
        """Set up a run, or resume the one in `checkpoint`.

        `validation` holds the coordinator's own examples. `attacks` adds simulated attackers to those that the settings
        ask for. `allowances`, the sensors' privacy budgets, make the run private.
        """
        validate_settings(settings, len(sensors), validation is not None, bool(allowances))
        config = RunConfig(spec=start.spec, settings=settings, private=bool(allowances))
        self._epsilon = max((each.epsilon for each in (allowances or {}).values()), default=None)
        spec, simulation = start.spec, settings.simulation
        self.config, self._settings, self._checkpoint = config, settings, checkpoint
        self._device = choose_device(device)
        faulty = round(simulation.faulty_share * len(sensors))
        self._sensors, simulated = apply_attack(simulation.attack, sensors, faulty, len(spec.labels))
        trainer = TorchTrainer(spec, settings, seed, self._device)
        attacks = {**simulated, **(attacks or {})}

        saved = checkpoint and checkpoint.load()
        weights = start.weights() or trainer.initial_weights
        state = RunState.from_tensors(saved) if saved else RunState.new(weights, settings)
        self.records = _RECORDS.validate_json(saved["records"].tobytes()) if saved else []
        self._memories: dict[str, dict[str, Floats]] = {
            name: unpack(saved or {}, f"memory-{index}") for index, name in enumerate(sensors)
        }
        keys, networks = {name: Ed25519PrivateKey.generate() for name in sensors}, Networks(spec.architecture)
        participants = {}
        for name, examples in self._sensors.items():
            worker = make_worker(config, examples, trainer, networks, (allowances or {}).get(name), attacks.get(name))
            participants[name] = Participant(keys[name], config, worker, self._memories[name])
        slow = sorted(sensors)[: round(simulation.slow_share * len(sensors))]
        busy = Condition(1 - 1 / simulation.slowdown, link_bytes_per_s=Condition.link_bytes_per_s / simulation.slowdown)
        self.transport = InProcess(participants, dict.fromkeys(slow, busy))
        gate = Gate({name: Member(key.public_key()) for name, key in keys.items()})
        validator = Embedder(validation, networks).accuracy if validation else None
        self.coordinator = Coordinator(run, config, state, gate, self.transport, self.records.append, seed, validator)

    def run(
        self, data: str, progress: Progress = silent, recordings: Mapping[str, Recordings] | None = None
    ) -> Federated:
        """Train the remaining rounds and finalise the model. `data` describes the examples, for its manifest.

        A sensor's `recordings` let its personal model learn a filter for the site's interference.
        """
        coordinator, rounds = self.coordinator, self._settings.training.rounds
        progression = coordinator.state.progression
        resumed_after = progression.rounds_finished
        progress("Training", resumed_after, rounds)
        coordinator.initialise_head()
        while not coordinator.is_done:
            _require_updates(coordinator.train_round())
            self._save()
            progress("Training", rounds if coordinator.is_done else progression.rounds_finished, rounds)
        progress("Setting thresholds", 0, 1)
        model, site_models = coordinator.finalise(data), coordinator.finalise_clusters(data)
        model = replace(model, manifest=model.manifest.model_copy(update={"epsilon": self._epsilon}))
        progress("Setting thresholds", 1, 1)
        if self._settings.training.personal_epochs:
            for done, (name, examples) in enumerate(self._sensors.items()):
                shared, own = site_models.get(name, model), (recordings or {}).get(name)
                site_models[name] = personalise(shared, examples, own, self._settings, self._device)
                progress("Making personal models", done + 1, len(self._sensors))
        return Federated(model, site_models, self.records, resumed_after, self._settings.privacy.unit_s)

    def _save(self) -> None:
        if self._checkpoint:
            tensors = self.coordinator.state.to_tensors()
            tensors["records"] = np.frombuffer(_RECORDS.dump_json(self.records), np.uint8)
            for index, memory in enumerate(self._memories.values()):
                tensors |= {f"memory-{index}/{name}": value for name, value in memory.items()}
            self._checkpoint.save(tensors)


def _require_updates(record: RoundRecord) -> None:
    """Raise `InputError`, with the setting to change, if a round had too few updates to aggregate."""
    if TOO_FEW in record.left_out.values():
        cause = f"only {len(record.left_out)} sensors sent an update that could be used, too few for aggregation.rule"
        raise InputError(f"round {record.round + 1}", cause, "Use the rule 'filtered', or more sensors")
    if not record.admitted:
        reasons = sorted({reason for _, reason in record.refused})
        cause = f"no sensor's update could be used ({', '.join(reasons) or 'none came in time'})"
        remedies = (_REMEDIES[reason] for reason in reasons if reason in _REMEDIES)
        raise InputError(f"round {record.round + 1}", cause, next(remedies, "Raise federation.plan_lifetime_s"))


def make_worker(
    config: RunConfig,
    examples: ExampleSet,
    plain: TorchTrainer,
    networks: Networks,
    allowance: Allowance | None,
    attack: Callable[[Trainer], Trainer] | None = None,
) -> Worker:
    """Return a sensor's worker, which trains with `plain` or, in a private run, with DP-SGD.

    With an `allowance`, a run config that would void its guarantee raises `InputError`.
    """
    attacked = attack or (lambda trainer: trainer)
    if allowance:
        validate_private_config(config)
    if not config.private:
        return PlainWorker(config.spec, examples, attacked(plain), networks)
    from rfwarden.learn.dp_sgd import PrivateTrainer  # here, as Opacus takes two seconds to import

    bundled, embedder = bundled_start(config.settings.network), Embedder(examples, networks)
    return PrivateWorker(
        config,
        examples,
        embedder,
        lambda noise: attacked(PrivateTrainer(config, bundled, embedder, plain.device, noise)),
        allowance,
    )
