"""A sensor's process, which answers plans and installs releases while a second thread sends hellos.

All that a private sensor reveals outside its noisy updates is decided in `Sensor._hello` and `Sensor._padded`.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import httpx
import psutil
from pydantic import ValidationError

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Condition, Reason, Refusal, Task
from rfwarden.fleet.flower import Node
from rfwarden.fleet.processes import give_up, run_as_child
from rfwarden.fleet.protocol import (
    HELLO,
    HELLO_EVERY_S,
    MODEL,
    Announcement,
    Hello,
    Offer,
    Release,
    SignedPlan,
    Welcome,
    sha256,
)
from rfwarden.fleet.sensor.local_data import PrivateDataSet, open_data_set
from rfwarden.fleet.sensor.membership import connect, explain, load_keys, load_membership
from rfwarden.model.file import load_model, model_bytes, model_from_bytes, save_model
from rfwarden.privacy.worker import validate_private_config

if TYPE_CHECKING:
    from rfwarden.fleet.sensor.contributor import Contributor

_log = logging.getLogger(__package__)  # `__name__` is "__main__" in this module's own process
SHARED, CLUSTER, PERSONAL = "model.rfw", "cluster.rfw", "personal.rfw"
_FINAL = (Reason.REVOKED, Reason.EXPIRED_CREDENTIAL, Reason.UNKNOWN_SENSOR)
_POLL_RANGE_S = (0.1, 2.0)
_REFRESH_OFFER_S = 60
_STUCK = 2  # plan lifetimes
_SHORTEST_STEP_S = 2.0
_USED = "The offered recordings have spent their privacy budget. Record enough new ones, then run `fleet offer`."
_DONE = {
    Task.TRAIN: "Trained round {round}",
    Task.STATISTICS: "Computed each label's statistics",
    Task.SPREADS: "Measured how much each label varies",
    Task.SCORES: "Scored the held-out examples",
}
_REQUESTS = {"hello": "to connect", "model": "for the model", "plan": "for work, or its answer"}


class Inbox:
    """The installed models. It refuses a release that is not newer, which stops rollback attacks."""

    def __init__(self, folder: Path, sensor: str, signing_key: bytes) -> None:
        self._folder = folder
        self._sensor = sensor
        self._signing_key = signing_key
        self._path = folder / "release"

    def accept(self, sealed: bytes, fetch: Callable[[str], bytes]) -> Release | None:
        """Install a release and return it, or None if it is installed. `fetch` downloads a model by its hash.

        Raise `Refusal` if the release is unsigned, altered or old.
        """
        release = Release.unseal(sealed, self._signing_key)
        only_kinds = False
        if self._path.exists():
            present = Release.unseal(self._path.read_bytes(), self._signing_key)
            if release == present and (self._folder / SHARED).exists():
                return None
            if release != present and (
                release.sequence <= present.sequence or (release.version < present.version and not release.rollback)
            ):
                raise Refusal(Reason.OLDER_MODEL)
            only_kinds = release.version == present.version
        wanted = {SHARED: release.sha256, CLUSTER: release.clusters.get(self._sensor)}
        contents = {name: self._checked(fetch(hashed), hashed) for name, hashed in wanted.items() if hashed}
        if only_kinds and (self._folder / PERSONAL).exists():
            contents[PERSONAL] = self._personal_like(contents[SHARED])
        # An earlier release's cluster and personal models must not outlive a rollback.
        for name in {CLUSTER, PERSONAL} - contents.keys():
            (self._folder / name).unlink(missing_ok=True)
        for name, content in (contents | {self._path.name: sealed}).items():
            with replacing(self._folder / name) as file:
                file.write(content)
        return release

    def _personal_like(self, shared: bytes) -> bytes:
        """Return the personal model, with the shared model's kinds."""
        source, personal = model_from_bytes(shared).manifest, load_model(self._folder / PERSONAL)
        kinds = {label: source.kind(label) for label in source.labels if label in personal.manifest.labels}
        return model_bytes(replace(personal, manifest=personal.manifest.with_kinds(kinds)))

    def _checked(self, content: bytes, hashed: str) -> bytes:
        if sha256(content) != hashed:
            raise Refusal(Reason.ALTERED)
        try:
            model_from_bytes(content)
        except InputError:
            raise Refusal(Reason.MALFORMED) from None
        return content


class _Resources:
    """Measures what a sensor without a budget tells the scheduler about its machine."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self.link_bytes_per_s = Condition.link_bytes_per_s

    def condition(self) -> Condition:
        """Return the machine's condition. The load is that of other processes, since the last call."""
        load = (psutil.cpu_percent() - self._process.cpu_percent() / (psutil.cpu_count() or 1)) / 100
        battery = psutil.sensors_battery()
        charge = battery.percent / 100 if battery and not battery.power_plugged else 1.0
        # Rounded coarsely, or the memory in use would tell how many recordings there are.
        free_bytes = min(psutil.virtual_memory().available // 5e8 * 5e8, Condition.free_memory_bytes)
        return Condition(round(min(max(load, 0), 1), 1), free_bytes, charge, self.link_bytes_per_s)


def padded_s(took_s: float) -> float:
    """Return how long a private sensor's work appears to take: 2, 4, 8, ... seconds, whichever first covers it.

    >>> padded_s(0.3), padded_s(5)
    (2.0, 8.0)
    """
    return float(2.0 ** math.ceil(math.log2(max(took_s, _SHORTEST_STEP_S))))


class Sensor:
    """The enrolled sensor whose membership lies in `folder`. `run` never returns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._membership = membership = load_membership(folder)
        self._key, node_key = load_keys(folder)
        self._http = connect(membership.pins, membership.sensor, self._key)
        self._node = Node(self._http, node_key)
        self._inbox = Inbox(folder, membership.sensor, membership.pins.signing_key)
        self._data = membership.terms and open_data_set(membership.terms, folder)
        self._private = self._data if isinstance(self._data, PrivateDataSet) else None
        self._resources = _Resources()
        self._offer = Offer(epsilon=membership.terms.epsilon if membership.terms else None)
        self._spent, self._offer_due = 0.0, 0.0
        self._welcome: Welcome | None = None
        self._contributor: Contributor | None = None
        self._busy_since: float | None = None
        self._worked_at = 0.0
        self._declined: str | None = None
        self._said: dict[str, str] = {}
        self._news = threading.Event()

    def run(self) -> None:
        self._refresh_offer()
        threading.Thread(target=self._send_hellos, daemon=True).start()
        while True:
            if welcome := self._welcome:
                with self._reporting("model"):
                    self._install_release(welcome)
                with self._reporting("plan"):
                    self._contribute(welcome)
            # Rounds follow each other closely, and an idle fleet should cost little.
            time.sleep(min(max((time.monotonic() - self._worked_at) / 20, _POLL_RANGE_S[0]), _POLL_RANGE_S[1]))

    def _send_hellos(self) -> None:
        """Send hellos for ever. If a plan hangs, end the process, so that the supervisor starts it again."""
        while True:
            contributor, since = self._contributor, self._busy_since
            busy_s = None if since is None else time.monotonic() - since
            if contributor and (busy_s or 0) > _STUCK * contributor.config.settings.federation.plan_lifetime_s:
                _log.warning("The server's task has taken twice its time limit, so this process restarts.")
                os._exit(1)
            hello = self._hello(contributor, busy_s)
            welcome = None
            with self._reporting("hello"):
                welcome = Welcome.model_validate_json(self._http.post(HELLO, content=hello.model_dump_json()).content)
                self._say("hello", f"Connected to {self._membership.pins.address} as {self._membership.sensor}.")
            self._welcome = welcome
            self._news.wait(HELLO_EVERY_S if welcome else HELLO_EVERY_S / 2)
            self._news.clear()

    def _hello(self, contributor: "Contributor | None", busy_s: float | None) -> Hello:
        return Hello(
            offer=self._offer,
            epsilon_spent=self._spent,
            # Load and memory rise while a site records or hears a signal, so a private sensor states constants.
            condition=Condition() if self._private else self._resources.condition(),
            prepared=contributor.announcement.run if contributor else None,
            busy_s=busy_s,
        )

    def _install_release(self, welcome: Welcome) -> None:
        def fetch(hashed: str) -> bytes:
            return self._http.post(MODEL, content=hashed).content

        if welcome.release and (release := self._inbox.accept(welcome.release, fetch)):
            verb = "Rolled back to" if release.rollback else "Installed"
            _log.info("%s model version %s: %s", verb, release.version, self._folder / SHARED)
            if self._contributor and self._contributor.config.settings.training.personal_epochs:
                self._personalise(self._contributor, CLUSTER if self._membership.sensor in release.clusters else SHARED)

    def _personalise(self, contributor: "Contributor", name: str) -> None:
        """Fine-tune the installed model of this name, if the contributor's examples fit it."""
        model, fixed = load_model(self._folder / name), ("labels", "front_end", "architecture")
        if all(getattr(model.manifest, each) == getattr(contributor.config.spec, each) for each in fixed):
            with self._padded():
                save_model(contributor.personal(model), self._folder / PERSONAL)
            _log.info("Made a personal model: %s", self._folder / PERSONAL)

    def _contribute(self, welcome: Welcome) -> None:
        if self._data is None:
            return
        if welcome.announcement is None:
            if not welcome.node_id:
                self._say("plan", "This sensor is in quarantine, until the operator reinstates it.")
            if time.monotonic() > self._offer_due:
                self._refresh_offer()
            return
        announcement = Announcement.unseal(welcome.announcement, self._membership.pins.signing_key)
        prepared = self._contributor and self._contributor.announcement == announcement
        if not (prepared or self._prepare(announcement)):
            return
        try:
            self._node.serve_one(welcome.node_id, self._began, self._answer)
        finally:
            if self._busy_since is not None:
                self._busy_since, self._worked_at = None, time.monotonic()

    def _prepare(self, announcement: Announcement) -> bool:
        """Make the examples for a run, and return whether the sensor takes part."""
        assert self._data
        ledger = self._private and self._private.ledger
        if self._declined == announcement.run and time.monotonic() < self._offer_due:
            return False
        self._declined = announcement.run  # until its examples are made
        self._refresh_offer()
        if not (self._offer.ready or (ledger and ledger.has_begun(announcement.run))):
            return False
        try:
            if self._private:
                validate_private_config(announcement.config)
        except InputError as error:
            self._say("run", f"This sensor takes no part in run {announcement.run[:8]}. {error}")
            return False
        if ledger and self._contributor and self._contributor.announcement.run != announcement.run:
            ledger.end(self._contributor.announcement.run)
        from rfwarden.fleet.sensor.contributor import Contributor  # a sensor that only receives has no torch

        self._contributor = None  # frees its memory first
        self._say("run", f"Preparing the recordings for training run {announcement.run[:8]}.")
        with self._padded():
            contributor = Contributor(announcement, self._membership, self._data, self._key, self._folder)
        self._contributor = contributor
        self._worked_at, self._offer_due = time.monotonic(), 0.0
        self._news.set()
        return True

    def _began(self) -> None:
        self._busy_since = time.monotonic()

    def _answer(self, signed_plan: bytes, tensors: bytes) -> bytes:
        assert self._contributor and self._data and self._busy_since
        self._resources.link_bytes_per_s = len(tensors) / (time.monotonic() - self._busy_since)
        began = time.monotonic()
        with self._padded():
            update, plan = self._contributor.answer(signed_plan, tensors), SignedPlan.unverified(signed_plan).plan
        _log.info("%s in %.2f s.", _DONE[plan.task].format(round=plan.round + 1), time.monotonic() - began)
        self._spent = self._private.epsilon_spent() if self._private else 0.0
        return update

    def _refresh_offer(self) -> None:
        if not self._data:
            return
        self._offer_due = time.monotonic() + _REFRESH_OFFER_S
        try:
            self._offer = self._data.offer()
            self._spent = self._private.epsilon_spent() if self._private else 0.0
            line = f"Offering {', '.join(self._offer.labels)}." if self._offer.ready else _USED
        except InputError as error:  # such as a recording that is still being copied
            self._offer, line = (
                self._offer.model_copy(update={"ready": False}),
                f"The recordings cannot be offered yet. {error}",
            )
        self._say("offer", line)
        self._news.set()

    @contextmanager
    def _padded(self) -> Iterator[None]:
        """Delay the end of a private sensor's work, as its exact duration would count the recordings and bursts."""
        began = time.monotonic()
        try:
            yield
        finally:
            if self._private:
                took_s = time.monotonic() - began
                time.sleep(padded_s(took_s) - took_s)

    @contextmanager
    def _reporting(self, topic: str) -> Iterator[None]:
        """Log a failure once, and let the loop try again. Give up if the server refuses the sensor for good."""
        address = self._membership.pins.address
        try:
            yield
            return
        except Refusal as refusal:
            if topic == "hello" and refusal.reason in (*_FINAL, Reason.BAD_SIGNATURE):
                give_up(InputError(address, f"refuses this sensor: {refusal}", "Ask its operator for a new token"))
            self._say(topic, f"This sensor's request {_REQUESTS[topic]} failed: {refusal}.")
        except (httpx.HTTPError, ValidationError) as error:
            self._say("hello", f"{address} cannot be reached ({explain(error)}). Trying again.")
        except InputError as error:
            self._say(topic, f"Waiting until this is put right: {error}")
        if topic != "hello":
            time.sleep(_POLL_RANGE_S[1])

    def _say(self, topic: str, line: str) -> None:
        if self._said.get(topic) != line:
            self._said[topic] = line
            _log.info(line)


if __name__ == "__main__":
    run_as_child(lambda folder: Sensor(folder).run())
