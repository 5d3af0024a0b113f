import json
from contextlib import closing
from dataclasses import replace

from sink_fakes import alert, status

from rfwarden.live import journal as module
from rfwarden.live.journal import Entry, Journal, crashed_sensors, read_journal


def begun(home, now, sensor="roof", sinks=("sink",), **options):
    journal = Journal(home, sensor, sinks, **options)
    return journal, journal.begin(now)


def with_a_drone_and_jamming(home):
    journal, _ = begun(home, 100)
    opened = replace(alert("a"), time=110), status("j", "trouble", time=120, kind="jamming")
    journal.write([Entry(status("s", time=100, message="Started"))])
    journal.write([*(Entry(each, ["sink"]) for each in opened), Entry(status("h", time=130))])
    return journal


def events(home, **limits):
    return [json.loads(text) for text in read_journal(home, **limits)]


def story(reports):
    return [(each.event, getattr(each, "kind", None), each.reason, each.time) for each in reports]


def test_the_next_run_closes_what_a_crash_left_open_and_counts_the_gap(tmp_path):
    with_a_drone_and_jamming(tmp_path).close()
    assert crashed_sensors(tmp_path) == [("roof", 130)]
    journal, handover = begun(tmp_path, 1000)
    with closing(journal):
        assert crashed_sensors(tmp_path) == []
    assert story(each.report for each in handover.owed)[2:] == [
        ("left", None, "sensor crashed", 130),
        ("recovered", "jamming", "sensor crashed", 130),
        ("trouble", "sensor crashed", None, 130),
        ("recovered", "sensor crashed", "sensor restarted", 1000),
    ]
    assert handover.down_s == events(tmp_path)[-1]["blind_s"] == 870
    assert [path.name for path in (tmp_path / "journal").iterdir()] == ["journal.sqlite"]


def test_a_sensor_that_still_runs_keeps_its_alerts_even_under_the_same_name(tmp_path):
    with closing(with_a_drone_and_jamming(tmp_path)):
        journal, handover = begun(tmp_path, 1000)
        journal.close()
    assert (handover.down_s, handover.owed, len(events(tmp_path))) == (None, [], 4)


def test_another_sensor_records_a_crash_for_the_crashed_sensors_own_sinks(tmp_path):
    with_a_drone_and_jamming(tmp_path).close()
    gate, handover = begun(tmp_path, 1000, "gate", ["other"])
    with closing(gate):
        assert handover.owed == []
        assert [each["event"] for each in events(tmp_path)[4:]] == ["left", "recovered", "trouble"]
        roof, handover = begun(tmp_path, 2000)
        roof.close()
    assert len(handover.owed) == 6 and handover.owed[-1].report.blind_s == 1870


def test_a_trouble_that_lasts_at_a_stop_is_closed_by_the_next_start(tmp_path):
    journal, _ = begun(tmp_path, 100)
    journal.write([Entry(status("s", "trouble", time=120, kind="source lost"))])
    journal.end()
    journal.close()
    assert len(events(tmp_path)) == 1 and crashed_sensors(tmp_path) == []
    journal, handover = begun(tmp_path, 500)
    journal.close()
    assert handover.down_s == 380
    assert [(each["kind"], each["reason"]) for each in events(tmp_path)[1:]] == [("source lost", "sensor restarted")]


def test_the_quota_takes_the_largest_sensors_heartbeats_and_then_its_oldest_events(tmp_path):
    journal, _ = begun(tmp_path, 0, quota_bytes=300_000)
    with closing(journal):
        journal.write([Entry(alert("rare", "left", sensor="gate")), Entry(alert("first", "left"))])
        for batch in range(10):
            journal.write(Entry(status(f"h{batch}-{n}")) for n in range(200))
        ids = [each["id"] for each in events(tmp_path)]
        assert ids[:2] == ["rare", "first"] and ids[-1] == "h9-199" and 300 < len(ids) < 1000
        for batch in range(10):
            journal.write(Entry(alert(f"a{batch}-{n}", "left")) for n in range(200))
    ids = [each["id"] for each in events(tmp_path)]
    assert ids[0] == "rare" and "first" not in ids and ids[-1] == "a9-199"
    assert (tmp_path / "journal/journal.sqlite").stat().st_size < 300_000 + 200 * 1000


def test_a_slow_reader_holds_up_no_writer_and_misses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_PAGE", 2)
    journal, _ = begun(tmp_path, 0)
    with closing(journal):
        journal.write(Entry(status(n)) for n in range(5))
        first = next(reader := read_journal(tmp_path))
        journal.write([Entry(status(5))])
    assert [json.loads(text)["id"] for text in (first, *reader)] == list("012345")
