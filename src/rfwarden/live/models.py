"""The model that a live sensor uses, as its file changes and as the site adds to it."""

import threading
from collections.abc import Callable
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.live.events import Notice
from rfwarden.model.file import BUNDLED, open_model
from rfwarden.model.recogniser import Recogniser, live_recogniser
from rfwarden.workflows.enrolment import TrackBursts, prepare_track_enrolment, with_enrolment
from rfwarden.workflows.site import Site

_LOOK_EVERY_S = 1.0


class ModelKeeper:
    """Loads in a thread of its own, so that sensing has no gap."""

    def __init__(self, name: str, home: Path | None, notify: Callable[[Notice], None]) -> None:
        self.name = name
        self._site = Site(home, name)
        self._notify = notify
        self._lock = threading.Lock()
        self._seen = self._stamp()
        self.recogniser = self._load()

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(_LOOK_EVERY_S):
            self.look()

    def look(self) -> None:
        with self._lock:
            if (stamp := self._stamp()) != self._seen:
                self._seen = stamp
                try:
                    self.recogniser = self._load()
                    self._notify(Notice("model", f"Now using the new {self.name}.", False))
                except InputError as error:
                    self._notify(Notice("model", f"Keeping the model that was in use. {error}", True))

    def enrol(self, bursts: TrackBursts, label: str, kind: Kind, change_kind: bool) -> None:
        with self._lock:
            model = self.recogniser.model
            enrolment = prepare_track_enrolment(model, label, bursts, kind, change_kind)
            grown = with_enrolment(model, enrolment)
            self._site.keep(enrolment, model)
            self._site.remember(grown)
            self.recogniser = live_recogniser(grown)

    def _load(self) -> Recogniser:
        model = open_model(self.name)
        if not isinstance(model.manifest.front_end, BurstFrontEnd):
            raise InputError(
                self.name, "has the paper's recipe, which finds no bursts to track", "Use a model of the default recipe"
            )
        try:
            self._site.remember(model)
        except InputError as error:  # a full disk must not keep a new model out
            self._notify(Notice("site", str(error), True))
        return live_recogniser(self._site.applied(model, lambda message: self._notify(Notice("site", message, True))))

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            facts = Path(self.name).stat()
        except OSError:
            return None
        return None if self.name in BUNDLED else (facts.st_ino, facts.st_mtime_ns, facts.st_size)
