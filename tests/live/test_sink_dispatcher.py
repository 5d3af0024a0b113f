import errno
import json
import os

import numpy as np
from sink_fakes import PATIENCE_S, FakeSink, alert, until

from rfwarden.live.sinks import Dispatcher


def dispatcher(sinks, spool, notices=None, **options):
    notices = [] if notices is None else notices
    return Dispatcher(sinks, spool, notices.append, **{"patience_s": PATIENCE_S, **options})


def run(sink, spool, ids=(), **options):
    notices = []
    with dispatcher([sink], spool, notices, **options) as running:
        for id in ids:
            running.send(alert(id))
    return [notice.message for notice in notices]


def files(spool):
    return sorted(spool.rglob("*.json"))


def test_an_outage_is_reported_once_and_its_alerts_follow_in_order(tmp_path):
    down, well, notices = FakeSink("down", up=False), FakeSink("well"), []
    with dispatcher([down, well], tmp_path, notices) as running:
        for id in "abc":
            running.send(alert(id))
        until(lambda: down.tries >= 3 and len(well.got) == 3 and len(files(tmp_path)) >= 3)
        down.up = True
        running.send(alert("d"))
    assert down.got == well.got == list("abcd")
    assert [(notice.topic, notice.trouble) for notice in notices] == [("sink down", True), ("sink down", False)]
    assert files(tmp_path) == []


def test_a_stuck_sink_holds_up_neither_the_others_nor_the_end(tmp_path):
    stuck, well, notices = FakeSink("stuck"), FakeSink("well"), []
    stuck.moving.clear()
    with dispatcher([stuck, well], tmp_path, notices, patience_s=0.05) as running:
        running.send(alert("a"))
        until(lambda: well.got and files(tmp_path))
    stuck.moving.set()
    assert [notice.message for notice in notices] == ["Alerts for stuck: 1 in the spool for the next start, 0 lost."]


def test_alerts_outlast_restarts_and_come_once(tmp_path):
    run(FakeSink(up=False), tmp_path, range(11))
    assert run(FakeSink(up=False), tmp_path, [11])[-1] == "Alerts for fake: 12 in the spool for the next start, 0 lost."
    other, back, again = FakeSink("other"), FakeSink(), FakeSink()
    assert run(other, tmp_path) == run(back, tmp_path, [12]) == run(again, tmp_path) == []
    assert back.got == [str(id) for id in range(13)]
    assert back.inherited == [alert(id) for id in range(12)]
    assert other.got == again.got == []


def test_the_spool_keeps_odd_values(tmp_path):
    odd = alert("a", sensor="caf\udce9", label="雷\n", snr_db=np.float32(3), bursts=np.int64(2), novelty=np.inf)
    with dispatcher([FakeSink(up=False)], tmp_path) as running:
        running.send(odd)
    run(back := FakeSink(), tmp_path)
    assert back.inherited == [odd]


def test_two_sensors_share_a_spool(tmp_path):
    with dispatcher([FakeSink(up=False)], tmp_path) as first:
        first.send(alert("a"))
        until(lambda: files(tmp_path))
        run(second := FakeSink(), tmp_path, "b")
        run(FakeSink(up=False), tmp_path, "c")
    assert second.got == ["b"]
    heirs = FakeSink(), FakeSink()
    with dispatcher(heirs[:1], tmp_path), dispatcher(heirs[1:], tmp_path):
        pass
    assert sorted(heirs[0].got + heirs[1].got) == ["a", "c"]


def test_a_full_spool_drops_the_oldest_and_says_so(tmp_path):
    messages = run(FakeSink(up=False), tmp_path, "abcde", limit=3)
    assert "fake is down, and has 3 alerts waiting. The oldest are being lost." in messages
    assert messages[-1] == "Alerts for fake: 3 in the spool for the next start, 2 lost."
    run(back := FakeSink(), tmp_path)
    assert back.got == list("cde")


def test_a_full_disk_leaves_alerts_in_memory_until_it_has_room(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    notices = []
    monkeypatch.setattr(os, "fsync", full)
    with dispatcher([FakeSink(up=False)], tmp_path, notices) as running:
        running.send(alert("a"))
        until(lambda: any("No space left" in notice.message for notice in notices))
        monkeypatch.undo()
    assert [notice.trouble for notice in notices if notice.topic == "spool for fake"] == [True, False]
    assert notices[-1].message == "Alerts for fake: 1 in the spool for the next start, 0 lost."


def test_without_a_spool_it_delivers_or_counts_the_loss(tmp_path):
    (spool := tmp_path / "a file").touch()
    assert run(well := FakeSink(), spool, "ab") == []
    assert well.got == ["a", "b"]
    assert run(FakeSink(up=False), spool, "ab")[-1] == "Alerts for fake: 0 in the spool for the next start, 2 lost."


def test_damaged_files_are_counted_and_newer_ones_left(tmp_path):
    run(FakeSink(up=False), tmp_path, "abc")
    damaged, newer, _ = files(tmp_path)
    damaged.write_text('{"format": 1, "al')
    newer.write_text(json.dumps({"format": 2}))
    messages = run(back := FakeSink(), tmp_path)
    assert back.got == ["c"]
    assert files(tmp_path) == [newer]
    assert messages[0].endswith("Alerts lost: 1.")
    assert messages[1].endswith("upgrade of rfwarden: 1.")


def test_a_bad_alert_and_a_failing_listener_block_nothing(tmp_path):
    sink = FakeSink()
    with Dispatcher([sink], tmp_path, lambda _: 1 / 0, patience_s=PATIENCE_S) as running:
        running.send(alert("poison"))
        running.send(alert("b"))
    assert sink.got == ["b"]
