"""A sensor's local data set, its owner's terms, and the offer that the server is told of."""

import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import Labelled, find_set, read_labelled
from rfwarden.federated.credentials import Document
from rfwarden.fleet.protocol import MOST_LABELS, Offer, sha256
from rfwarden.privacy.accountant import MOST_SPENT, Unit, budget, epsilon_of, require_enough
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.units import labels_by_unit, pieces_of
from rfwarden.privacy.worker import Allowance
from rfwarden.recordings import Overrides
from rfwarden.storage import home_folder
from rfwarden.workflows.enrolment import judged_kinds

_log = logging.getLogger(__name__)
_EDITION, _SNAPSHOT = "edition", "offer.json"


class Terms(Document):
    """What the owner chose at `fleet join`. Nothing that a server sends changes it."""

    data: Path
    epsilon: Annotated[float, Field(gt=0)] | None
    """None only where the owner has chosen to do without privacy."""
    unit_s: Annotated[float, Field(gt=0)] | None = None
    overrides: Overrides = Overrides()


class LocalDataSet:
    """The data of a sensor without a budget. Its offer follows its folder."""

    def __init__(self, terms: Terms, folder: Path) -> None:
        """`folder` is the fleet's, in the sensor's home."""
        self.terms = terms
        self._edition_path = folder / _EDITION
        self._offer = Offer()

    def items(self) -> list[Labelled]:
        return read_labelled(self.terms.data, self.terms.overrides)

    def offer(self) -> Offer:
        """Return the offer, whose edition changes with the recordings."""
        items = self.items()
        labels, edition = _labels(items, self.terms), self._edition(items)
        if edition != self._offer.edition:
            self._offer = Offer(labels=labels, edition=edition, ready=True, drones=tuple(judged_kinds(items, labels)))
        return self._offer

    def _edition(self, items: Sequence[Labelled]) -> str:
        """Return a random name for this listing. A hash would let the server confirm a guess of it."""
        facts = [self.terms, *((item.recording.path, item.recording.samples, item.regions) for item in items)]
        listing = sha256(repr(facts).encode())
        known, edition = self._edition_path.read_text().split() if self._edition_path.exists() else ("", "")
        if listing != known:
            edition = secrets.token_hex(16)
            with replacing(self._edition_path) as file:
                file.write(f"{listing} {edition}".encode())
        return edition


class Snapshot(Document):
    """The recordings that the owner of a private sensor has offered. The file stays on the sensor."""

    format_version: Literal[1] = 1
    number: int
    """Counts the owner's offers."""
    epsilon: float
    labels: tuple[str, ...]
    """Empty where there were too few recordings to offer."""
    recordings: dict[Path, str]
    """Each one's label, which holds unless it has annotations."""
    earlier_cost: float
    """What the server was told that earlier offers had spent."""
    ledger_key: str

    @property
    def tally(self) -> Unit:
        """A unit without examples. The ledger charges it like an unused recording, so only plans move its cost."""
        return Unit(self.ledger_key, 0, 1)


class PrivateDataSet:
    """The data of a sensor with a budget.

    Its offer follows from its owner's commands and the server's own plans, and never from the folder: otherwise the
    server would learn when the site records.
    """

    def __init__(self, terms: Terms, folder: Path, new_ledger: bool = False) -> None:
        assert terms.epsilon
        self.terms = terms
        self.ledger = Ledger(home_folder(folder.parent, "ledger"), create=new_ledger)
        self._epsilon = terms.epsilon
        self._path = folder / _SNAPSHOT
        self._parsed: dict[tuple[int, int, int], Snapshot] = {}

    def draft(self) -> Snapshot:
        """Return a snapshot of the folder, or raise `InputError` if too few recordings have budget left."""
        items = read_labelled(self.terms.data, self.terms.overrides)
        self._require_enough(items)
        return self._snapshot_of(items, _labels(items, self.terms), self._stored())

    def save(self, snapshot: Snapshot) -> None:
        with replacing(self._path) as file:
            file.write(snapshot.model_dump_json(indent=1).encode())

    def offer(self, snapshot: Snapshot | None = None) -> Offer:
        """Return the offer of this snapshot, or of the saved one."""
        snapshot = snapshot or self._snapshot()
        edition = f"{snapshot.number:032x}"
        return Offer(labels=snapshot.labels, edition=edition, epsilon=self._epsilon, ready=self._is_unused(snapshot))

    def epsilon_spent(self) -> float:
        """Return what the fleet's plans have cost a recording that was in every offer."""
        return epsilon_of(self._cost(self._snapshot()))

    def items(self) -> list[Labelled]:
        """Return the offered recordings that can still be read. No later one is opened."""
        data, overrides, offered = self.terms.data, self.terms.overrides, self._snapshot().recordings
        with suppress(InputError):  # a stray archive or HDF5 file must not stop the sensor
            if find_set(data, overrides):  # a research set's recordings need not be files of their own
                return [item for item in read_labelled(data, overrides) if item.recording.path in offered]
        items = []
        for path, label in offered.items():
            try:
                # Hashing reads every sample. A fault found later would stop the sensor, which the server would see.
                found = read_labelled(path, overrides, label)
                items += [replace(item, content=item.recording.content_hash()) for item in found]
            except InputError as error:
                _log.warning("A recording is left out. %s", error)
        if not items:
            raise InputError(data, "has none of the offered recordings", "Put them back, or run `rfwarden fleet offer`")
        return items

    def allowance(self, units: Sequence[Unit]) -> Allowance:
        """Return the budget and ledger for a run on these units, with the offer's tally among them."""
        return Allowance(self._epsilon, self.ledger, [*units, self._snapshot().tally])

    def _require_enough(self, items: Sequence[Labelled]) -> None:
        units = labels_by_unit(pieces_of(items, self.terms.unit_s))
        spent = zip(units.values(), self.ledger.spent(list(units)), strict=True)
        require_enough(self.terms.data, _labels(items, self.terms), spent, self._epsilon, 1, "--unit")

    def _snapshot_of(self, items: Sequence[Labelled], labels: tuple[str, ...], earlier: Snapshot | None) -> Snapshot:
        # An unused offer keeps its tally, which a run that is being prepared is about to charge.
        kept = earlier if earlier and earlier.epsilon == self._epsilon and self._is_unused(earlier) else None
        return Snapshot(
            number=earlier.number + 1 if earlier else 1,
            epsilon=self._epsilon,
            labels=labels,
            recordings={item.recording.path: item.labels[0] for item in items},
            earlier_cost=kept.earlier_cost if kept else self._cost(earlier) if earlier else 0.0,
            ledger_key=kept.ledger_key if kept else f"offer {secrets.token_hex(16)}",
        )

    def _is_unused(self, snapshot: Snapshot) -> bool:
        """Return whether the offer has enough budget left for a run."""
        return bool(snapshot.labels and self.ledger.spent([snapshot.tally])[0] <= MOST_SPENT * budget(self._epsilon))

    def _cost(self, snapshot: Snapshot) -> float:
        """Return the privacy cost of all offers so far, in the ledger's units."""
        total = snapshot.earlier_cost + float(self.ledger.spent([snapshot.tally])[0])
        return max(snapshot.earlier_cost, min(total, budget(snapshot.epsilon)))

    def _stored(self) -> Snapshot | None:
        """Return the saved snapshot. It is parsed only when it changes, as the time would count the recordings."""
        try:
            stat = self._path.stat()
            if (version := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) not in self._parsed:
                self._parsed = {version: Snapshot.model_validate_json(self._path.read_bytes())}
            return self._parsed[version]
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            cause = "is damaged, or was written by a newer rfwarden"
            raise InputError(self._path, cause, "Upgrade rfwarden, or delete the file") from error

    def _snapshot(self) -> Snapshot:
        """Return the saved snapshot. A sensor that has none, as it joined under 0.2.0, offers what it has, once."""
        if snapshot := self._stored():
            return snapshot
        items = read_labelled(self.terms.data, self.terms.overrides)
        labels = _labels(items, self.terms)
        try:
            self._require_enough(items)
        except InputError:
            labels = ()  # the server keeps those that it knows, and a run that is under way still gets its answers
        snapshot = self._snapshot_of(items, labels, None).model_copy(update={"earlier_cost": self.ledger.most_spent()})
        self.save(snapshot)
        return snapshot


def open_data_set(terms: Terms, folder: Path, new_ledger: bool = False) -> LocalDataSet | PrivateDataSet:
    return PrivateDataSet(terms, folder, new_ledger) if terms.epsilon else LocalDataSet(terms, folder)


def _labels(items: Sequence[Labelled], terms: Terms) -> tuple[str, ...]:
    labels = tuple(sorted({label for item in items for label in item.labels}))
    if len(labels) > MOST_LABELS:
        raise InputError(terms.data, f"has {len(labels)} labels", f"Offer at most {MOST_LABELS}")
    return labels
