"""A live sensor's model: its hot reload when the file or the site's additions change, and the console's names."""

import queue
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_label
from rfwarden.live.alerts import Renaming
from rfwarden.live.events import Notice
from rfwarden.live.policy import Policy
from rfwarden.model.recogniser import Recogniser, live_recogniser
from rfwarden.workflows.enrolment import TrackBursts, prepare_track_enrolment
from rfwarden.workflows.site import Draft, Site, Stamp

_POLL_S = 1.0
KIND_EFFECTS = {Kind.UNSTATED: "alerts under this name", Kind.DRONE: "alerts as a drone", Kind.HARMLESS: "never alerts"}
"""What each kind means to the person on duty."""


@dataclass(frozen=True)
class _Edit:
    """The console's last change, and what undoes it."""

    summary: str
    before: Draft
    stamp: Stamp
    """Of the file as this change left it."""


class ModelReloader:
    """Holds the `recogniser` in use. `follow` runs in a thread of its own, so that a reload leaves no gap."""

    def __init__(self, name: str, home: Path | None, notify: Callable[[Notice], None]) -> None:
        self.name = name
        self.policy = Policy()
        """No label that it names can be renamed or removed, as the sensor would not start again."""
        self._warnings: list[str] = []
        self._trouble = ""
        self._site = Site(name, home, lambda message: notify(Notice("model", message, False)), self._warnings.append)
        self._notify = notify
        self._lock = threading.Lock()
        self._renamings: queue.SimpleQueue[Renaming] = queue.SimpleQueue()
        self._last_edit: _Edit | None = None
        self._seen = self._site.stamp()
        self.recogniser = self._load()

    @property
    def names(self) -> dict[str, Kind]:
        """The labels that were enrolled and not trained, with their kinds."""
        recogniser = self.recogniser
        model = recogniser.model
        return {label: recogniser.kind(label) for label in model.manifest.labels[len(model.trained_labels) :]}

    @property
    def undoable(self) -> str | None:
        """The change that `undo` would take back, in words."""
        edit = self._last_edit
        return edit.summary if edit and edit.stamp == self._seen[1] else None

    def renamings(self) -> Iterator[Renaming]:
        """Yield each change's renaming once. It is there before `recogniser` changes."""
        while not self._renamings.empty():
            yield self._renamings.get()

    def follow(self, stop: threading.Event) -> None:
        """Poll the model's files until `stop` is set."""
        while not stop.wait(_POLL_S):
            self.reload_if_changed()

    def reload_if_changed(self) -> None:
        """Change to the model on disk if it or its additions have changed, and can be loaded."""
        with self._lock:
            if self._site.stamp() != self._seen:
                try:
                    self._reload({})
                    message = f"The model {self.name} has changed, and its new version is in use."
                    self._notify(Notice("model", message, False))
                except InputError as error:
                    message = f"The changed model cannot be loaded, so the old one stays in use. {error}"
                    self._notify(Notice("model", message, True))

    def enrol(self, bursts: TrackBursts, label: str, kind: Kind, change_kind: bool) -> None:
        """Name a track in the model on disk, which may be newer than the one in use, and change to that."""
        label = clean_label(label, "Name")
        summary = f"Transmitter {bursts.track} is now called {label}, and {KIND_EFFECTS[kind]}."
        with self._editing(summary, {bursts.track: label}) as draft:
            draft.enrol(prepare_track_enrolment(draft.model, label, bursts, kind, change_kind))

    def change(self, label: str, new: str, kind: Kind) -> None:
        """Give one of `names` another name or kind."""
        new = clean_label(new, "Name")
        summary = f"{label} now" if new == label else f"{label} is now called {new}, and"
        with self._editing(f"{summary} {KIND_EFFECTS[kind]}.") as draft:
            self._require_name(label)
            if new != label:
                if new in self.recogniser.labels:  # which include those of a fallback
                    raise InputError(new, "is already in use", "Choose another name")
                draft.rename(label, new)
            draft.mark({new: kind})

    def remove(self, label: str) -> None:
        """Forget one of `names`, so that its emitters are unknown again."""
        with self._editing(f"The name {label} is removed.") as draft:
            self._require_name(label)
            draft.remove(label)

    def undo(self) -> None:
        """Take back the last change that `enrol`, `change` or `remove` made, unless another has followed it."""
        with self._editing(None) as draft:
            edit = self._last_edit
            if not edit or edit.stamp != self._site.stamp()[1]:
                cause = "there is no change to take back, or the model was changed again since"
                raise InputError("Undo", cause, "Change or remove the name instead")
            draft.restore(edit.before)

    def _require_name(self, label: str) -> None:
        if label not in self.names:
            raise InputError(label, "is not one of this site's names", "Choose one from the list")

    def _check_policy(self, labels: Collection[str]) -> None:
        try:
            self.policy.check_labels(labels, "the policy")
        except InputError as error:
            cause = "this name is used by the sensor's policy"
            raise InputError("Nothing was changed", cause, "Have it taken out of the policy first") from error

    @contextmanager
    def _editing(self, summary: str | None, tracks: Mapping[int, str] = {}) -> Iterator[Draft]:
        """Yield a draft of the model on disk, then write it and change to it. With a `summary`, that can be undone."""
        with self._lock:
            with self._site.editing(self.name) as draft:
                before = replace(draft)
                yield draft
                self._check_policy(live_recogniser(draft.model).labels)
            self._reload(tracks)
            self._last_edit = _Edit(summary, before, self._seen[1]) if summary else None

    def _reload(self, tracks: Mapping[int, str]) -> None:
        self._seen = self._site.stamp()
        recogniser = self._load()
        self._renamings.put(Renaming(recogniser.classes, _changed_labels(self.recogniser, recogniser), tracks))
        self.recogniser = recogniser

    def _load(self) -> Recogniser:
        self._warnings.clear()
        model = self._site.open()
        model.manifest.require_bursts(self.name)
        if (trouble := " ".join(dict.fromkeys(self._warnings))) != self._trouble:
            self._trouble = trouble
            message = trouble or "All of this site's additions to the model are in use again."
            self._notify(Notice("site", message, bool(trouble)))
        return live_recogniser(model)


def _changed_labels(old: Recogniser, new: Recogniser) -> dict[str, str | None]:
    """Return `Renaming.labels`. An enrolment keeps its id under any name."""
    by_id = {each.id: each.label for each in new.model.manifest.enrolments}
    names = {
        each.label: each.label if each.label in new.classes else by_id.get(each.id)
        for each in old.model.manifest.enrolments
    }
    return {label: name for label, name in names.items() if name != label or new.kind(label) is not old.kind(label)}
