"""`scan --csv`."""

import csv
import io

import numpy as np
import pytest
from remotes import CENTER_HZ, RATE_HZ, on_air

from rfwarden.recordings import write_sigmf
from rfwarden.scan.spreadsheet import cell


def rows_of(outcome):
    assert outcome.status == 0
    return list(csv.DictReader(io.StringIO(outcome.out)))


@pytest.mark.parametrize("flags", [(), ("--tracks",)])
def test_the_table_has_the_values_of_the_json_and_no_formula(rfwarden, tmp_path, flags):
    name = '=HYPERLINK("x"),\n2.sigmf-meta'
    write_sigmf(tmp_path / name, on_air(["gate", "bell"], 0)[0], RATE_HZ, CENTER_HZ)
    objects, rows = rfwarden("scan", name, "--json", *flags).objects, rows_of(rfwarden("scan", name, "--csv", *flags))
    assert len(rows) == len(objects) == 2
    for row, fields in zip(rows, objects, strict=True):
        assert row["file"] == '\'=HYPERLINK("x"),\\n2.sigmf-meta' and row["identity_serial"] == ""
        numbers = {key: value for key, value in fields.items() if type(value) in (int, float)}
        assert {key: float(row[key]) for key in numbers} == numbers


def test_a_recording_with_no_burst_gives_the_heading_alone(rfwarden, tmp_path):
    write_sigmf(tmp_path / "quiet", np.random.default_rng(0).normal(0, 0.01, 40_000).view(complex), RATE_HZ)
    (heading,) = rfwarden("scan", "quiet.sigmf-meta", "--csv").out.splitlines()
    assert {"file", "start_s", "identity_serial"} <= set(heading.split(","))
    rfwarden("scan", "quiet.sigmf-meta", "--csv", "--json").assert_refused("--csv", "--json", "Choose")


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1", "a;=1", "\uff1d1"])
def test_no_cell_begins_a_formula_under_either_separator(text):
    assert not any(part.lstrip().startswith(tuple("=+-@\uff1d")) for part in cell(text).split(";"))
