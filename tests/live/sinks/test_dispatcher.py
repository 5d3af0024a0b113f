import fcntl
import json
import math
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from sink_fakes import PATIENCE_S, FakeSink, alert, status, until

from rfwarden.live.journal import read_journal
from rfwarden.live.sinks import Dispatcher, delivery

SPOOL = Path(__file__).parent / "spool_1"
"""Written by release 0.2.0, for the sinks `fake` and `other`: a appeared, b appeared, a left."""


def dispatcher(sinks, home, notices=None, **options):
    notices = [] if notices is None else notices
    return Dispatcher(sinks, home, "roof", notices.append, **{"patience_s": PATIENCE_S, **options})


def left(id):
    """An event that leaves nothing open for the next run to close."""
    return alert(id, "left")


def run(sink, home, ids=(), **options):
    notices = []
    with dispatcher([sink], home, notices, **options) as running:
        for id in ids:
            running.send(left(id))
    return [notice.message for notice in notices]


def outbox(home):
    with closing(sqlite3.connect(home / "journal/journal.sqlite", PATIENCE_S)) as connection:
        return [id for (id,) in connection.execute("SELECT id FROM outbox ORDER BY number")]


def journalled(home):
    return [json.loads(text)["id"] for text in read_journal(home)]


def test_an_outage_is_reported_once_and_its_alerts_follow_in_order(tmp_path):
    down, well, notices = FakeSink("down", up=False), FakeSink("well"), []
    with dispatcher([down, well], tmp_path, notices) as running:
        for id in "abc":
            running.send(alert(id))
        until(lambda: down.tries >= 3 and len(well.got) == 3 and outbox(tmp_path) == list("abc"))
        down.up = True
        running.send(alert("d"))
    assert down.got == well.got == journalled(tmp_path) == list("abcd")
    assert [(each.topic, each.sink, each.trouble) for each in notices] == [
        ("sink down", "down", True),
        ("sink down", "down", False),
    ]
    assert outbox(tmp_path) == []


def test_a_stuck_sink_holds_up_neither_the_others_nor_the_end(tmp_path):
    stuck, well, notices = FakeSink("stuck"), FakeSink("well"), []
    stuck.moving.clear()
    with dispatcher([stuck, well], tmp_path, notices, patience_s=0.05) as running:
        running.send(alert("a"))
        until(lambda: well.got)
    stuck.moving.set()
    assert [each.message for each in notices] == ["Events for stuck: 1 in the outbox for the next start, 0 lost."]


def test_alerts_outlast_restarts_and_come_once(tmp_path):
    run(FakeSink(up=False), tmp_path, range(11))
    assert "fake: 12 in the outbox for the next start, 0 lost." in run(FakeSink(up=False), tmp_path, [11])[-1]
    other, back, again = FakeSink("other"), FakeSink(), FakeSink()
    assert run(other, tmp_path) == run(back, tmp_path, [12]) == run(again, tmp_path) == []
    assert back.got == [str(id) for id in range(13)]
    assert back.inherited == [left(id) for id in range(12)]
    assert other.got == again.got == []


def test_the_outbox_keeps_odd_values(tmp_path):
    odd = alert("a", "left", sensor="caf\udce9", label="雷\n", snr_db=np.float32(3), bursts=np.int64(2))
    with dispatcher([FakeSink(up=False)], tmp_path) as running:
        running.send(odd)
    run(back := FakeSink(), tmp_path)
    assert back.inherited == [odd]


def test_a_sensor_that_still_runs_keeps_its_own_outbox(tmp_path):
    with dispatcher([FakeSink(up=False)], tmp_path) as first:
        first.send(left("a"))
        until(lambda: outbox(tmp_path))
        run(second := FakeSink(), tmp_path, "b")
        run(FakeSink(up=False), tmp_path, "c")
    assert second.got == ["b"]
    heirs = FakeSink(), FakeSink()
    with dispatcher(heirs[:1], tmp_path), dispatcher(heirs[1:], tmp_path):
        pass
    assert sorted(heirs[0].got + heirs[1].got) == ["a", "c"]


def test_a_full_outbox_drops_the_oldest_and_says_so(tmp_path):
    messages = run(FakeSink(up=False), tmp_path, "abcde", limit=3)
    assert "fake has 3 events waiting. The oldest are being lost." in messages
    assert messages[-1] == "Events for fake: 3 in the outbox for the next start, 2 lost."
    run(back := FakeSink(), tmp_path)
    assert back.got == list("cde")


def test_only_the_latest_heartbeat_waits_for_a_sink_that_is_down(tmp_path):
    with dispatcher([sink := FakeSink(up=False)], tmp_path) as running:
        for report in (status("h1"), left("a"), status("h2"), status("h3")):
            running.send(report)
        until(lambda: len(journalled(tmp_path)) == 4)
        assert outbox(tmp_path) == ["a"]
        tries = sink.tries
        until(lambda: sink.tries > tries + 1)
        sink.up = True
    assert sink.got == ["a", "h3"]


def test_an_allowed_emitter_and_a_sinks_own_trouble_are_not_sent_to_it(tmp_path):
    with dispatcher([sink := FakeSink(), other := FakeSink("other")], tmp_path) as running:
        running.send(replace(alert("a"), allowed=True))
        running.send(status("b", "trouble", kind="sink down", sink="fake"))
    assert (sink.got, other.got, journalled(tmp_path)) == ([], ["b"], ["a", "b"])


def test_a_refused_alert_is_set_aside_and_offered_again_after_a_restart(tmp_path):
    (sink := FakeSink()).refusing = {("a", "left")}
    messages = run(sink, tmp_path, "abc")
    assert sink.got == ["b", "c"] and "refused the left event a (not allowed)" in messages[0]
    run(back := FakeSink(), tmp_path)
    assert back.got == ["a"] and outbox(tmp_path) == []


def test_a_refused_alert_is_offered_again_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "OFFER_AGAIN_S", 0.01)
    (sink := FakeSink()).refusing, notices = {("a", "left")}, []
    with dispatcher([sink], tmp_path, notices) as running:
        running.send(left("a"))
        until(lambda: notices)
        sink.refusing = set()
        until(lambda: sink.got)
    assert [(each.topic, each.trouble) for each in notices] == [("event refused", True), ("event refused", False)]


def test_a_refused_arrival_never_comes_after_its_leaving(tmp_path):
    (sink := FakeSink()).refusing = {("a", "appeared")}
    with dispatcher([sink], tmp_path) as running:
        running.send(alert("a"))
        running.send(left("a"))
    assert sink.got == ["a"] and outbox(tmp_path) == []


def test_a_full_disk_holds_up_no_sink_and_the_journal_catches_up(tmp_path, monkeypatch):
    connect, notices = sqlite3.connect, []

    def full(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # so the file cannot grow
        return connection

    with dispatcher([sink := FakeSink()], tmp_path, notices) as running:
        monkeypatch.setattr(sqlite3, "connect", full)
        for id in range(50):
            running.send(left(id))
        until(lambda: notices and len(sink.got) == 50)
        monkeypatch.undo()
    assert "disk is full" in notices[0].message
    assert [(each.topic, each.trouble) for each in notices] == [("journal", True), ("journal", False)]
    assert journalled(tmp_path) == sink.got and outbox(tmp_path) == []


def test_without_a_journal_it_delivers_or_counts_the_loss(tmp_path):
    (tmp_path / "journal").mkdir()
    (tmp_path / "journal/journal.sqlite").write_text("not a database " * 100)
    assert run(well := FakeSink(), tmp_path, "ab")[-1] == "Events that the journal lacks: 2."
    assert well.got == ["a", "b"]
    assert "fake: 0 in the outbox for the next start, 2 lost." in run(FakeSink(up=False), tmp_path, "ab")[-1]


def test_a_bad_alert_and_a_failing_listener_block_nothing(tmp_path):
    with Dispatcher([sink := FakeSink()], tmp_path, "roof", lambda _: 1 / 0, patience_s=PATIENCE_S) as running:
        running.send(alert("poison"))
        running.send(alert("b"))
    assert sink.got == ["b"]


def test_a_spool_of_format_1_is_delivered_once_to_each_sink(tmp_path):
    shutil.copytree(SPOOL, tmp_path / "spool")
    first, other, again = FakeSink(), FakeSink("other"), FakeSink()
    assert run(first, tmp_path) == run(other, tmp_path) == run(again, tmp_path) == []
    assert first.got == other.got == list("abab") and again.got == []
    appeared, odd, gone, closing = first.inherited
    assert (appeared, gone) == (alert("a"), left("a"))
    assert (odd.sensor, odd.track.label, odd.track.kind, math.isnan(odd.track.novelty)) == (
        "caf\udce9",
        None,
        None,
        True,
    )
    assert (closing.event, closing.reason) == ("left", "sensor crashed")
    assert list(tmp_path.rglob("*.json")) == []


def test_spool_files_that_are_damaged_or_in_use_stay(tmp_path):
    ours, theirs = sorted(shutil.copytree(SPOOL, tmp_path / "spool").glob("*/0"))
    (ours / "1.json").write_text('{"format": 1, "al')
    fcntl.flock(descriptor := os.open(theirs, os.O_RDONLY), fcntl.LOCK_EX)
    (message,) = run(sink := FakeSink(), tmp_path)
    os.close(descriptor)
    assert sink.got == ["a", "a"] and "cannot be read: 1" in message
    assert [len(list(slot.iterdir())) for slot in (ours, theirs)] == [1, 3]
