"""Bursts and tracks as CSV (RFC 4180), with the fields of their JSON objects as columns.

File names, labels and serial numbers are other people's text. A spreadsheet runs a cell that begins like a formula, so
such a cell gets an apostrophe first, as OWASP advises. Where the separator is a semicolon, a cell begins after each.
"""

import csv
import re
from collections.abc import Mapping
from typing import Any, TextIO

from rfwarden.core.text import printable
from rfwarden.dsp.bursts import Burst
from rfwarden.identity import Identity, Source, identity_fields
from rfwarden.model.recogniser import Verdict
from rfwarden.scan.detection import Detection
from rfwarden.scan.fields import TrackView, emitter_fields, json_fields

_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0d\uff0b\uff1d\uff20])")  # full-width signs count too
_IDENTITY = identity_fields(Identity(Source.DRONEID)) or {}


class CsvWriter:
    """Writes the heading at once, and then a row for each JSON object of a burst or, with `tracks`, of a track."""

    def __init__(self, file: TextIO, tracks: bool = False) -> None:
        self._writer = csv.DictWriter(file, list(_flat(blank_row(tracks))), lineterminator="\n")
        self._writer.writeheader()

    def write(self, fields: Mapping[str, object]) -> None:
        self._writer.writerow({name: cell(value) for name, value in _flat(fields).items()})


def blank_row(tracks: bool) -> dict[str, object]:
    """Return the JSON object of a track or of a burst that says nothing, for the columns of an empty table."""
    if tracks:
        return emitter_fields("", TrackView(0, None, "", False, 0, 0, 0, (), 0, None, 0, 0))
    return json_fields("", Detection(Burst(0.0, 0.0, 0.0, 0.0, 0.0), Verdict(None, "", 0.0, 0), None, None, None))


def _flat(fields: Mapping[str, Any]) -> dict[str, object]:
    """Return the fields with a column for each of the identity's."""
    identity = fields["identity"] or {}
    own = {name: value for name, value in fields.items() if name != "identity"}
    return own | {f"identity_{name}": identity.get(name) for name in _IDENTITY}


def cell(value: object) -> object:
    """Return a value as a cell that a spreadsheet shows and does not run. A list is joined by spaces.

    >>> cell("=1+1"), cell("a;@b"), cell(-2.5), cell([-1e3, 2e3])
    ("'=1+1", "a;'@b", -2.5, "'-1000.0 2000.0")
    """
    if isinstance(value, list):
        value = value[0] if len(value) == 1 else " ".join(map(str, value))
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value
