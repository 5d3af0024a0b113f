"""The process that starts a fleet's runs, drives their rounds, and checks each model before its release."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.arrays import Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.progress import silent
from rfwarden.datasets.cache import Cache, validation_examples
from rfwarden.datasets.labelled import read_labelled
from rfwarden.federated.admission import Gate
from rfwarden.federated.coordinator import Coordinator
from rfwarden.federated.messages import RoundRecord
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.federated.state import RunState
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.federated.strategies import Validator
from rfwarden.fleet.processes import run_as_child
from rfwarden.fleet.server import runs
from rfwarden.fleet.server.approvals import approved_labels, hinted_drones, pending_consent, validation_drones
from rfwarden.fleet.server.releases import hold, present_model, publish, reason_to_hold, set_kinds, write_model_file
from rfwarden.fleet.server.runs import Roster, Run, Waiting, editions, is_superseded, next_run, require_quorum
from rfwarden.fleet.server.state import Fleet, Setup, set_fact
from rfwarden.fleet.server.superlink import FlowerTransport
from rfwarden.model.file import model_bytes, model_from_bytes
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.storage import home_folder
from rfwarden.workflows.evaluation import evaluate
from rfwarden.workflows.report.rounds import write_round_report

_log = logging.getLogger(__package__)  # `__name__` is "__main__" in this module's own process
_LEAST_SHARE = 0.5  # of right answers, in each release check
_TOLERANCE = 0.03  # how far validation accuracy may fall below the present model's
_UNKNOWN_EMITTERS = ("chirp-radar", "noise-source", "dvb-t", "wireless-mbus", "generic-packet")
_TRIALS = 6  # bursts of each
_RATE_HZ = 20e6
_PAUSE_S = 0.5
_RETRY_S = 5.0


class RunManager:
    """Takes runs through head initialisation, training and finalisation, with a checkpoint after each round."""

    def __init__(self, fleet: Fleet, transport: FlowerTransport) -> None:
        self._fleet = fleet
        self._transport = transport
        self._coordinator: Coordinator | None = None
        self._records: list[RoundRecord] = []
        self._activity = ""
        self._question: str | None = None
        self._wait_until: float | None = None

    def step(self) -> None:
        """Do the next thing, or wait a moment. All that it has finished is on disk when it returns."""
        try:
            with self._fleet.database.transaction() as connection:
                run, undecided = runs.latest_run(connection), pending_consent(connection)
            if undecided and undecided != self._question:
                _log.warning(undecided)
            self._question = undecided
            if run and not run.outcome:
                self._advance(run)
            else:
                self._begin(run)
            self._wait_until = None
        except Waiting as waiting:
            self._say(str(waiting))
            time.sleep(_PAUSE_S)
        except InputError as error:  # the operator can put it right without a restart
            self._say(f"Waiting until this is put right: {error}")
            time.sleep(_RETRY_S)

    def _begin(self, last: Run | None) -> None:
        self._transport.settings = self._fleet.settings()
        announcement, offered, absent = next_run(
            self._fleet, last, self._transport.present().keys(), secrets.token_hex(16)
        )
        self._wait_for(absent, "to connect", self._transport.settings.fleet.absent_after_s)
        runs.begin_run(self._fleet, announcement, offered)

    def _advance(self, run: Run) -> None:
        config, fleet = run.config, self._fleet
        if is_superseded(fleet, run):
            with fleet.database.transaction() as connection:
                runs.end_run(connection, fleet, run, "superseded", {})
            return
        if self._coordinator is None or self._transport.run != run.announcement.run:
            self._coordinator = self._resume(run)
        coordinator, prepared = self._coordinator, self._transport.conditions().keys()
        initialising = not run.rounds_finished and coordinator.needs_head_initialisation
        if not run.rounds_finished:
            unprepared = (run.contributors.keys() & self._transport.present().keys()) - prepared
            self._wait_for(unprepared, "to prepare their recordings", config.settings.federation.plan_lifetime_s)
        require_quorum(fleet, run, prepared, every_label=initialising or coordinator.is_done)
        try:
            if initialising:
                self._say(f"Starting run {run.number}. Labels: {len(config.spec.labels)}.")
                coordinator.initialise_head()
            elif not coordinator.is_done:
                self._say(f"Training round {run.rounds_finished + 1} of {config.settings.training.rounds}.")
                coordinator.train_round()
            else:
                self._say("Setting thresholds.")
                self._finish(run, coordinator)
                return
        except InputError:
            self._commit(run, coordinator)
            raise
        self._commit(run, coordinator)
        if not initialising and coordinator.state.progression.rounds_finished == run.rounds_finished:
            raise InputError(
                f"round {run.rounds_finished + 1}", "had too few updates that could be used", "It will be tried again"
            )

    def _finish(self, run: Run, coordinator: Coordinator) -> None:
        fleet, data = self._fleet, f"a fleet of {run.announcement.sensors} sensors"
        model, clusters = coordinator.finalise(data), coordinator.finalise_clusters(data)
        # Sensors that are online but could not prepare count too, or their unused offers would start run after run.
        heard = {name for record in self._records for name in record.asked}
        heard |= run.contributors.keys() & self._transport.present().keys()
        self._commit(run, coordinator)
        _log.info("Run %s %s.", run.number, conclude(fleet, run, model, clusters, heard))

    def _resume(self, run: Run) -> Coordinator:
        config, self._records = run.config, []
        state = runs.load_state(self._fleet, run) or RunState.new(_first_weights(config), config.settings)
        gate, validator = Gate(Roster(self._fleet, run)), self._validator(config)
        self._transport.begin(run.announcement.run, config.settings)
        return Coordinator(
            run.announcement.run, config, state, gate, self._transport, self._records.append, run.seed, validator
        )

    def _validator(self, config: RunConfig) -> Validator | None:
        setup, spec = self._fleet.setup, config.spec
        if setup.validation is None:
            return None
        store = Cache(home_folder(self._fleet.folder, "cache"))
        examples = validation_examples(setup.validation, setup.overrides, spec, store, silent)[1]
        return Embedder(examples, Networks(spec.architecture)).accuracy

    def _commit(self, run: Run, coordinator: Coordinator) -> None:
        self._coordinator = None  # if the disk is full, go on from what it holds
        runs.commit(self._fleet, run, coordinator.state, self._records)
        for name, reason in (refusal for record in self._records for refusal in record.refused):
            _log.warning("Refused an update from %s: %s.", name, reason)
        self._records.clear()
        self._coordinator = coordinator

    def _wait_for(self, names: set[str], what: str, longest_s: float) -> None:
        """Raise `Waiting` while there are `names` to wait for, but for no more than `longest_s` in a row."""
        self._wait_until = self._wait_until or time.monotonic() + longest_s
        if names and time.monotonic() < self._wait_until:
            raise Waiting(f"Waiting for {', '.join(sorted(names))} {what}.")

    def _say(self, activity: str) -> None:
        """Log a new activity, and store it for `fleet status`."""
        if activity != self._activity:
            self._activity = activity
            _log.info(activity)
            with suppress(InputError), self._fleet.database.transaction() as connection:
                set_fact(connection, "activity", activity)


def conclude(fleet: Fleet, run: Run, model: Model, clusters: Mapping[str, Model], heard: Collection[str]) -> str:
    """End the run: release its model, hold it for the operator's consent, or withhold it. Return the outcome."""
    private = run.config.private
    with fleet.database.transaction() as connection:
        present = present_model(connection)
    why = reason_to_withhold(model, present, fleet.setup)
    clusters = {name: own for name, own in clusters.items() if not reason_to_withhold(own, None, fleet.setup)}
    drones = validation_drones(fleet.setup, model.manifest.labels).union(present.manifest.drones if present else ())
    with fleet.database.transaction() as connection:
        records, now = runs.run_records(connection, run), editions(connection)
        offered = {name: run.contributors.get(name, now[name]) for name in now.keys() & set(heard)}
        # A sensor that was shut out during the run has shaped this model, so another run must follow.
        offered |= {name: "" for record in records for name in record.admitted if name not in now}
        epsilon = runs.claimed_epsilon(connection, records) if private else None
        model = replace(model, manifest=model.manifest.model_copy(update={"epsilon": epsilon}))
        set_kinds(connection, fleet, drones | hinted_drones(connection), {})
        if why:
            outcome = f"withheld its model, as {why}"
        elif why := reason_to_hold(model, present, private, approved_labels(connection)):
            hold(connection, run.number, why, model, clusters)
            outcome = f"held its model for `fleet accept`, as {why}"
        else:
            outcome = f"released version {publish(connection, fleet, model, clusters).version}"
        runs.end_run(connection, fleet, run, outcome, offered)
    write_model_file(fleet)
    with suppress(InputError):
        write_round_report(records, fleet.folder)
    return outcome


def reason_to_withhold(model: Model, present: Model | None, setup: Setup) -> str | None:
    """Return why `model` must not replace `present`, if it fails a release check."""
    try:
        model_from_bytes(model_bytes(model))
    except InputError:
        return "it is damaged or has impossible values"
    if (model.manifest.wrong_rejections or 0) > _LEAST_SHARE:
        return f"it rejects {model.manifest.wrong_rejections:.0%} of the sensors' own known examples"
    if (rejected := _unknowns_rejected(model)) < _LEAST_SHARE:
        return f"it rejects only {rejected:.0%} of simulated unknown emitters"
    return _on_validation(model, present, setup) if setup.validation else None


def _on_validation(model: Model, present: Model | None, setup: Setup) -> str | None:
    assert setup.validation
    new = _validation_accuracies(model, setup)
    if new and (share := np.mean(list(new.values()))) < _LEAST_SHARE:
        return f"it is right on only {share:.0%} of the validation recordings"
    labels = {label for item in read_labelled(setup.validation, setup.overrides) for label in item.labels}
    old = _validation_accuracies(present, setup) if present and labels.intersection(present.manifest.labels) else {}
    if shared := new.keys() & old.keys():
        now, before = (np.mean([each[label] for label in shared]) for each in (new, old))
        if now < before - _TOLERANCE:
            return f"it is right on {now:.0%} of the validation recordings, and the current model on {before:.0%}"
    return None


def _validation_accuracies(model: Model, setup: Setup) -> dict[str, float]:
    """Return each validation label's accuracy. For a label that the model lacks, the right answer is unknown."""
    assert setup.validation
    right = defaultdict(list)
    for answer in evaluate(model, setup.validation, None, setup.overrides).answers[model.gallery.evidence[0]]:
        if answer.nearest:
            right[answer.truth].append(answer.label == (answer.truth if answer.known else None))
    return {label: float(np.mean(each)) for label, each in right.items()}


def _unknowns_rejected(model: Model) -> float:
    """Return the share of simulated bursts from untrained emitters that the model calls unknown."""
    recogniser, rng, unknown = Recogniser(model), np.random.default_rng(0), []
    for name in _UNKNOWN_EMITTERS * _TRIALS:
        samples, _ = sim.single_burst(sim.STRANGERS[name].draw(rng), rng, _RATE_HZ, 20, longest_s=4e-3)
        if found := list(scan_stream(Stream([samples], _RATE_HZ), recogniser)):
            unknown.append(max(found, key=lambda each: each.burst.energy).verdict.label is None)
    return float(np.mean(unknown))


def _first_weights(config: RunConfig) -> Tensors:
    spec = config.spec
    if weights := choose_start(config.settings.network, spec.labels, private=config.private).weights():
        return weights
    try:
        from rfwarden.learn.trainer import TorchTrainer, choose_device
    except ModuleNotFoundError as error:
        raise InputError(
            "network.start", "is 'scratch', which needs torch on the server", "Install the `train` extra"
        ) from error
    return TorchTrainer(spec, config.settings, 0, choose_device("cpu")).initial_weights


def _main(folder: Path, superlink_socket: str, listen: str) -> None:
    fleet = Fleet(folder)
    write_model_file(fleet)
    manager = RunManager(fleet, FlowerTransport(superlink_socket, fleet.key, fleet.settings()))
    while True:
        manager.step()


if __name__ == "__main__":
    run_as_child(_main)
