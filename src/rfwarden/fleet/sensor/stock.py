"""The recordings that a sensor's owner has given it, and on what terms."""

import secrets
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.privacy import epsilon_of
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.units import labels_by_unit, pieces_of
from rfwarden.fleet.protocol import MOST_LABELS, Offer, sha256
from rfwarden.recordings import Overrides
from rfwarden.rounds.private.budgeting import require_enough
from rfwarden.store.home import home_folder
from rfwarden.store.ledger import Ledger
from rfwarden.trust.statements import Document


class Terms(Document):
    """Nothing that a server sends changes these."""

    data: Path
    epsilon: Annotated[float, Field(gt=0)] | None
    """None only where the owner has chosen to do without privacy."""
    unit_s: Annotated[float, Field(gt=0)] | None = None
    overrides: Overrides = Overrides()


class Stock:
    def __init__(self, terms: Terms, folder: Path) -> None:
        """`folder` is the fleet's, in the sensor's home."""
        self.terms = terms
        self.ledger = Ledger(home_folder(folder.parent, "ledger")) if terms.epsilon else None
        self._edition_path = folder / "edition"
        self._judged: tuple[object, InputError | None] = None, None

    def items(self) -> list[Labelled]:
        return read_labelled(self.terms.data, self.terms.overrides)

    def epsilon_spent(self) -> float:
        return epsilon_of(self.ledger.most_spent()) if self.ledger else 0.0

    def required_offer(self) -> Offer:
        offer, lack = self.offer()
        if lack:
            raise lack
        return offer

    def offer(self) -> tuple[Offer, InputError | None]:
        """And why it is not ready, if it is not."""
        items = self.items()
        labels = tuple(sorted({label for item in items for label in item.labels}))
        if len(labels) > MOST_LABELS:
            raise InputError(self.terms.data, f"has {len(labels)} labels", f"Offer at most {MOST_LABELS}")
        listing = sha256(
            repr([self.terms, *((i.recording.path, i.recording.samples, i.regions) for i in items)]).encode()
        )
        if self._judged[0] != (facts := (listing, self.ledger and self.ledger.total_spent())):
            self._judged = facts, self._lack(items, labels)
        lack = self._judged[1]
        # While it is not ready, a new edition would only tell the server when a recording was made.
        return Offer(
            labels=labels, edition=self._edition(None if lack else listing), epsilon=self.terms.epsilon, ready=not lack
        ), lack

    def _lack(self, items: list[Labelled], labels: tuple[str, ...]) -> InputError | None:
        if self.ledger and self.terms.epsilon:
            units = labels_by_unit(pieces_of(items, self.terms.unit_s))
            try:
                spent = zip(units.values(), self.ledger.spent(list(units)), strict=True)
                require_enough(self.terms.data, labels, spent, self.terms.epsilon, 1, "--unit")
            except InputError as lack:
                return lack
        return None

    def _edition(self, listing: str | None) -> str:
        known, edition = self._edition_path.read_text().split() if self._edition_path.exists() else ("", "0" * 32)
        if listing not in (None, known):
            edition = secrets.token_hex(16)
            with replacing(self._edition_path) as file:
                file.write(f"{listing} {edition}".encode())
        return edition
