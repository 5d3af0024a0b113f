import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from html import unescape

import pytest
from sink_fakes import alert, status

from rfwarden.identity import Identity, Source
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
    assert started.endswith("roof: Started watching -. It had not run for 2 h.")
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


@pytest.fixture
def night(tmp_path):
    claim = Identity(Source.DRONEID, "<img src=x>\x1b[2J", "Mavic Air 2", 51.5, 7.25, 40.0)
    drone = alert("drone", label='"><script>', identity=claim, power_dbfs=-70.0)
    jamming = status("jam", "trouble", "blind", NOON + 10, kind="jamming", message="<b>Jamming")
    reports = [
        status("start", time=NOON, message="Started"),
        replace(drone, time=NOON + 5),
        jamming,
        replace(drone, event="updated", time=NOON + 20, track=replace(drone.track, power_dbfs=-42.0)),
        replace(jamming, event="recovered", state="watching", time=NOON + 40),
        replace(drone, event="left", time=NOON + 50, reason="silent"),
        status("stop", state="stopped", time=NOON + 60, message="Stopped."),
    ]
    with closing(Journal(tmp_path / "night", "roof", ())) as journal:
        journal.begin(NOON)
        journal.write(map(Entry, reports))
        journal.end()
    return tmp_path / "night"


def test_the_text_names_what_was_open_at_its_start_with_its_identity(rfwarden, night):
    there, blind, _, left, _ = rfwarden("history", "--home", night, "--since", "2027-01-15T12:00:15Z").out.splitlines()
    assert "(drone) there since" in there and blind.endswith("roof: already blind (jamming)")
    assert "serial <img src=x>\\x1b[2J, Mavic Air 2, at 51.50000 7.25000, 40 m up" in left


def test_the_report_says_what_came_and_when_the_sensor_was_not_listening(rfwarden, night, tmp_path, monkeypatch):
    def words(since, until):
        limits = "--since", f"2027-01-15T{since}Z", "--until", f"2027-01-15T{until}Z"
        assert rfwarden("history", "--home", night, *limits, "--report", tmp_path / "night.html").status == 0
        page = (tmp_path / "night.html").read_text()
        assert not re.search(r"<script|<img src=x|<b>Jamming|url\(|@import|<link|https?:", page)
        return " ".join(unescape(re.sub(r"<[^>]*>", "", page.partition("<body>")[2])).split())

    monkeypatch.setattr("time.time", lambda: NOON + DAY_S)
    shown = words("12:00:15", "12:01:55")
    for text in ("1 drone alert", "not listening for 1 min 20 s, 80%", "-42 dBFS", "Blind: jamming", "Stopped"):
        assert text in shown
    assert '"><script>' in shown and "serial <img src=x>" in shown
    assert "No sensor is known to have listened" in words("13:00", "14:00")
