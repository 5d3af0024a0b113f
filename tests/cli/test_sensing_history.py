import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sink_fakes import alert, status

from rfwarden.live.journal import Entry, Journal

NOON = 1_800_014_400.0  # 2027-01-15T12:00:00Z
DAY_S = 86_400


@pytest.fixture
def home(tmp_path):
    reports = [
        status("start", time=NOON - 5 * DAY_S, message="Started watching -.", down_s=7200),
        replace(alert("ours", label="\x1b[2J[red]"), time=NOON, allowed=True),
        status("status", time=NOON + 30),
        status("jam", "recovered", time=NOON + 5 * DAY_S, kind="jamming", duration_s=4, blind_s=3),
    ]
    with closing(Journal(tmp_path / "home", "roof", ())) as journal:
        journal.begin(NOON)
        journal.write(map(Entry, reports))
    return tmp_path / "home"


@pytest.mark.parametrize(
    ("limits", "ids"),
    [
        ([], ["start", "ours", "status", "jam"]),
        (["--since", "2027-01-15T12:00:00.000Z", "--until", "2027-01-15 13:00+01:00"], ["ours"]),
        (["--since", "2027-01-14", "--until", "2027-01-16"], ["ours", "status"]),
        (["--until", "36500d"], []),
    ],
)
def test_times_select_events(rfwarden, home, limits, ids):
    outcome = rfwarden("history", "--json", "--home", home, *limits)
    assert outcome.status == 0 and [json.loads(line)["id"] for line in outcome.out.splitlines()] == ids


def test_the_text_tells_of_allowed_drones_blind_time_and_a_crash(rfwarden, home):
    outcome = rfwarden("history", "--home", home)
    started, ours, jam = outcome.out.splitlines()
    assert started.endswith("roof: Started watching -. It had not run for 2:00:00.")
    assert "roof: \\x1b[2J[red] (drone, allowed) appeared" in ours
    assert jam.endswith("recovered, jamming: lasted 4.0 s, blind for 3.0 s")
    assert "roof has crashed" in outcome.err


def test_bad_input_is_refused(rfwarden, home):
    rfwarden("history", "--since", "last night").assert_refused("--since", "is not a time", "12h")
    rfwarden("history", "--since", "1h", "--until", "2h").assert_refused("--since", "later than --until", "Swap")
    rfwarden("history", "--home", "nowhere").assert_refused("nowhere", "is not a folder", "--home")
    with closing(sqlite3.connect(home / "journal/journal.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    rfwarden("history", "--home", home).assert_refused("journal.sqlite", "has format 2", "Upgrade")
