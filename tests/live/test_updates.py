import time
from dataclasses import replace

from sink_fakes import PATIENCE_S, TRACK, FakeSink, alert, status, until

from rfwarden.live.sinks import Dispatcher
from rfwarden.live.updates import Updates


def updates_of(level_db, heard_until_s=100):
    updates = Updates()
    updates.follow([alert("a", last_s=0, power_dbfs=level_db(0))])
    views = (replace(TRACK, label=None, last_s=min(t, heard_until_s), power_dbfs=level_db(t)) for t in range(100))
    return [each for view in views for each in updates.due({TRACK.id: view}.get, time.time())]


def test_the_rate_follows_the_level():
    assert [each.track.last_s for each in updates_of(lambda _: -50)] == [30, 60, 90]
    assert [each.track.last_s for each in updates_of(lambda _: -50, heard_until_s=40)] == [30]
    assert [each.track.last_s for each in updates_of(lambda t: t / 4)] == list(range(12, 100, 12))
    assert [each.track.last_s for each in updates_of(lambda t: t)] == list(range(5, 100, 5))


def test_an_update_keeps_its_alerts_id_and_name():
    first = updates_of(lambda t: t - 90)[0]
    assert (first.id, first.event, first.track.label, first.track.power_dbfs) == ("a", "updated", "elrs", -85)


def test_only_an_open_alerts_latest_update_outlasts_an_outage(tmp_path):
    sink, got = FakeSink(up=False), []
    sink.deliver = lambda report, _: sink.keep_alive() or got.append(report)
    renamed, later = replace(alert("a", "updated"), reason="renamed"), alert("a", "updated", snr_db=30)
    with Dispatcher([sink], tmp_path, "roof", print, patience_s=PATIENCE_S) as running:
        for report in (alert("a"), renamed, alert("b"), alert("b", "updated"), later, alert("b", "left")):
            running.send(report)
        until(lambda: sink.tries)
        sink.up = True
    assert got == [alert("a"), alert("b"), alert("b", "left"), replace(later, reason="renamed")]


def test_updates_that_outrun_a_sink_leave_it_time_for_heartbeats(tmp_path):
    sink, got = FakeSink(up=False), []

    def deliver(report, _):
        sink.keep_alive()
        got.append(report.event)
        if len(got) == 1:
            running.send(alert("a", "updated"))

    sink.deliver = deliver
    with Dispatcher([sink], tmp_path, "roof", print, patience_s=PATIENCE_S) as running:
        running.send(alert("a", "updated"))
        running.send(status("beat"))
        sink.up = True
    assert got == ["updated", "heartbeat", "updated"]
