"""The names of classes, and their kinds."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from rfwarden.core.errors import InputError

UNKNOWN = "unknown"
"""What people are shown for a burst with no label, and so not a label itself."""
LONGEST_LABEL = 200
_SEPARATORS = ("Cf", "Pc", "Pd", "Zl", "Zp", "Zs")  # Unicode's invisible characters, underscores, dashes and spaces


class Kind(StrEnum):
    """What a label means for alerts. Only a harmless one is silent."""

    DRONE = "drone"
    HARMLESS = "harmless"
    UNSTATED = "unstated"


def clean_label(text: str, source: object) -> str:
    """Return the label as it is stored, in NFC: macOS and Linux spell accents in folder names differently."""
    label = unicodedata.normalize("NFC", text.strip())
    if not label or not _is_one_line(label):
        raise InputError(str(source), f"{text!r} cannot be a label", f"Use 1 to {LONGEST_LABEL} printable characters")
    if label.casefold() == UNKNOWN:
        raise InputError(
            str(source),
            f"{text!r} cannot be a label, as it is the answer for emitters that the model does not know",
            "Rename it, or keep those recordings apart for `evaluate --unknown`",
        )
    return label


def clean_description(text: str, source: object) -> str:
    """Return a label's description as it is stored. It may be empty."""
    description = unicodedata.normalize("NFC", text.strip())
    if not _is_one_line(description):
        raise InputError(str(source), "cannot be a description", f"Use up to {LONGEST_LABEL} printable characters")
    return description


def _is_one_line(text: str) -> bool:
    return len(text) <= LONGEST_LABEL and not any(unicodedata.category(c) in ("Cc", "Cs") for c in text)


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Return each group of labels that differ only in case, accents, spacing, dashes, underscores or Unicode form.

    >>> look_alikes(["Hideki", "hideki", "door bell", "door-bell", "gate"])
    [['Hideki', 'hideki'], ['door bell', 'door-bell']]
    """
    groups = defaultdict[str, list[str]](list)
    for label in sorted(set(labels)):
        letters = re.sub("[\u0300-\u036f\ufe00-\ufe0f]", "", unicodedata.normalize("NFKD", label)).casefold()
        groups["".join(c for c in letters if unicodedata.category(c) not in _SEPARATORS)].append(label)
    return [group for group in groups.values() if len(group) > 1]


def quoted_labels(labels: Iterable[str]) -> str:
    """Return the labels in quotes, which show their spaces."""
    return " and ".join(map(repr, labels))


def stated_kinds(drones: Iterable[str] | None, harmless: Iterable[str] | None) -> dict[str, Kind]:
    """Return the kind of each label given with `--drone` or `--harmless`. A label in both is refused."""
    kinds = {clean_label(label, "--drone"): Kind.DRONE for label in drones or ()}
    for label in (clean_label(label, "--harmless") for label in harmless or ()):
        if kinds.setdefault(label, Kind.HARMLESS) is Kind.DRONE:
            raise InputError(label, "cannot be both a drone and harmless", "Give it --drone or --harmless")
    return kinds
