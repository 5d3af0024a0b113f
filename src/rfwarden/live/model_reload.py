"""Hot reload of a live sensor's model, when its file or the site's additions change."""

import threading
from collections.abc import Callable
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live.events import Notice
from rfwarden.model.recogniser import Recogniser, live_recogniser
from rfwarden.workflows.enrolment import TrackBursts, prepare_track_enrolment
from rfwarden.workflows.site import Site

_POLL_S = 1.0


class ModelReloader:
    """Holds the `recogniser` in use. `follow` runs in a thread of its own, so that a reload leaves no gap."""

    def __init__(self, name: str, home: Path | None, notify: Callable[[Notice], None]) -> None:
        self.name = name
        self._warnings: list[str] = []
        self._trouble = ""
        self._site = Site(name, home, lambda message: notify(Notice("model", message, False)), self._warnings.append)
        self._notify = notify
        self._lock = threading.Lock()
        self._seen = self._site.stamp()
        self.recogniser = self._load()

    def follow(self, stop: threading.Event) -> None:
        """Poll the model's files until `stop` is set."""
        while not stop.wait(_POLL_S):
            self.reload_if_changed()

    def reload_if_changed(self) -> None:
        """Change to the model on disk if it or its additions have changed, and can be loaded."""
        with self._lock:
            if (stamps := self._site.stamp()) != self._seen:
                self._seen = stamps
                try:
                    self.recogniser = self._load()
                    self._notify(
                        Notice("model", f"The model {self.name} has changed, and its new version is in use.", False)
                    )
                except InputError as error:
                    self._notify(
                        Notice(
                            "model", f"The changed model cannot be loaded, so the old one stays in use. {error}", True
                        )
                    )

    def enrol(self, bursts: TrackBursts, label: str, kind: Kind, change_kind: bool) -> None:
        """Name a track in the model on disk, which may be newer than the one in use, and change to that."""
        with self._lock:
            with self._site.editing(self.name) as draft:
                draft.enrol(prepare_track_enrolment(draft.model, label, bursts, kind, change_kind))
            self._seen = self._site.stamp()
            self.recogniser = self._load()

    def _load(self) -> Recogniser:
        self._warnings.clear()
        model = self._site.open()
        model.manifest.require_bursts(self.name)
        if (trouble := " ".join(dict.fromkeys(self._warnings))) != self._trouble:
            self._trouble = trouble
            self._notify(
                Notice("site", trouble or "All of this site's additions to the model are in use again.", bool(trouble))
            )
        return live_recogniser(model)
