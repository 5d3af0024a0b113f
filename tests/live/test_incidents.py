import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sink_fakes import alert, status

from rfwarden.live.incidents import Gap, find_incident, read_timeline, time_lost_s
from rfwarden.live.journal import Entry, Journal, read_journal
from rfwarden.live.journal_index import MOST_LEVELS


def at(time, id, event="appeared", power_dbfs=-60.0):
    return replace(alert(id, event, power_dbfs=power_dbfs), time=time)


def run(home, began, ended, *reports, how="stopped", skip=(0, 0), **options):
    """Write a run with its heartbeats. One that is still `running` is returned, to be closed."""
    journal = Journal(home, "roof", (), **options)
    journal.begin(began)
    beats = [status(f"h{time}", time=time) for time in range(began + 30, ended + 1, 30) if not skip[0] < time < skip[1]]
    reports = [status(f"s{began}", time=began, message="Started"), *reports, *beats]
    reports += [status(f"e{ended}", state="stopped", time=ended, message="Stopped.")] * (how == "stopped")
    journal.write(map(Entry, sorted(reports, key=lambda each: each.time)))
    if how == "stopped":
        journal.end()
    if how != "running":
        journal.close()
    return journal


def gaps(timeline):
    return [(gap.began, gap.ended, gap.state, gap.reason) for gap in timeline.gaps]


@pytest.fixture
def night(tmp_path):
    drone = at(1100, "a"), at(1110, "a", "updated", -41.0), at(1500, "a", "left", -70.0)
    jamming = status("j", "trouble", "blind", 1200, kind="jamming", message="Jamming")
    run(tmp_path, 1000, 2000, *drone, jamming, replace(jamming, event="recovered", time=1260, blind_s=59))
    run(tmp_path, 3000, 3600, at(3500, "b"), at(3510, "b", "updated"), how="crashed", skip=(3090, 3300))
    return tmp_path


def test_a_night_has_its_incidents_and_each_kind_of_gap(night):
    timeline = read_timeline(night, since=500, now=9000)
    first, second = timeline.incidents
    assert (first.began, first.ended, first.peak) == (1100, 1500, (1110, -41, 17))
    assert [level.power_dbfs for level in first.levels] == [-60, -41, -70]
    assert (second.ended, second.reason) == (3600, "sensor crashed") and find_incident(night, "b") == second
    assert [(each.began, each.ended, each.message, each.blind_s) for each in timeline.troubles] == [
        (1200, 1260, "Jamming", 59)
    ]
    assert gaps(timeline) == [
        (500, 1000, "not running", "no record"),
        (1200, 1260, "blind", "jamming"),
        (2000, 3000, "not running", "stopped"),
        (3090, 3300, "not running", "suspended"),
        (3600, None, "not running", "crashed"),
    ]


def test_a_crash_reads_the_same_once_the_next_run_has_recorded_it(night):
    before = read_timeline(night, until=3610, now=9000)
    with closing(run(night, 3620, 3900, how="running")):
        assert read_timeline(night, until=3610, now=3910) == before
        assert gaps(read_timeline(night, since=3400, now=3910)) == [(3600, 3620, "not running", "crashed")]
        assert gaps(read_timeline(night, since=3700, now=5000)) == [(3890, None, "not running", "suspended")]


def test_a_crash_is_dated_at_the_last_alert_and_a_replays_alert_is_no_sign_of_listening(tmp_path):
    journal = run(tmp_path, 1000, 1030, at(1045, "live"), how="running")
    with closing(journal):
        journal.write([Entry(at(200, "replayed"))])
    assert [gap[:2] for gap in gaps(read_timeline(tmp_path, now=2000))] == [(200, 1000), (1045, None)]


@pytest.mark.parametrize("recorded", [200, 5000])
def test_a_killed_replay_closes_its_alert_on_the_recordings_clock(tmp_path, recorded):
    with closing(run(tmp_path, 1000, 1030, how="running")) as journal:
        journal.write([Entry(at(recorded, "a")), Entry(at(recorded + 7, "a", "updated"))])
    before = find_incident(tmp_path, "a")
    run(tmp_path, 2000, 2030)
    assert (before.ended, before) == (recorded + 7, find_incident(tmp_path, "a"))
    assert (1030, 2000, "not running", "crashed") in gaps(read_timeline(tmp_path))


@pytest.mark.parametrize("how", ["stopped", "crashed"])
def test_a_loss_that_never_recovers_is_counted(tmp_path, how):
    overload = status("o", "trouble", time=10, kind="overload", message="Too slow")
    loss = replace(overload, time=60, message=None, duration_s=50, blind_s=20)
    run(tmp_path, 0, 60, overload, loss, how=how)
    assert time_lost_s(read_timeline(tmp_path, 0, 60).gaps, 60) == 20
    run(tmp_path, 100, 130)
    assert time_lost_s(read_timeline(tmp_path, 0, 130).gaps, 130) == 20 + 40
    assert sum('"kind": "overload"' in each for each in read_journal(tmp_path, routine=False)) == 2


def test_time_that_several_gaps_lose_counts_once():
    whole, inner, outer = (Gap("", *span, "blind", "", s) for *span, s in ((20, 30, None), (25, 50, 9), (0, None, 30)))
    assert [time_lost_s(each, 100) for each in ([], [whole, whole], [inner, whole])] == [0, 10, 14]
    assert time_lost_s([outer, inner, whole], 100) == pytest.approx(30)


def test_a_range_holds_what_began_before_it(night):
    timeline = read_timeline(str(night), 1230, 1240)
    assert [each.id for each in timeline.incidents] == ["a"] and gaps(timeline) == [(1230, 1240, "blind", "jamming")]
    with closing(run(night, 4000, 5000, at(4010, "open"), how="running")):
        assert [(each.id, each.ended) for each in read_timeline(night, 4900, now=5000).incidents] == [("open", None)]


def test_the_latest_few_move_the_start_so_that_no_stretch_looks_quieter_than_it_was(night):
    timeline = read_timeline(night, latest=1)
    assert [each.id for each in timeline.incidents] == ["b"] and not timeline.complete
    assert timeline.since == pytest.approx(1500) and read_timeline(night, latest=2).complete


def test_a_trouble_ends_with_its_run(tmp_path):
    run(tmp_path, 0, 100, status("s", "trouble", "blind", 90, kind="source lost"))
    run(tmp_path, 500, 600)
    assert gaps(read_timeline(tmp_path, until=550)) == [
        (90, 100, "blind", "source lost"),
        (100, 500, "not running", "stopped"),
    ]


def test_a_long_stay_keeps_its_ends_and_its_peak(tmp_path):
    updates = (at(time, "a", "updated", -20.0 if time == 77 else -50.0 - time % 7) for time in range(1, 700))
    run(tmp_path, 0, 700, at(0, "a"), *updates, at(700, "a", "left"))
    (incident,) = read_timeline(tmp_path).incidents
    times = [level.time for level in incident.levels]
    assert len(times) <= MOST_LEVELS and times == sorted(times) and (times[0], times[-1]) == (0, 700)
    assert incident.peak[:2] == (77, -20)


def test_time_whose_incidents_the_quota_took_does_not_pass_for_quiet(tmp_path):
    stays = [at(time + step, time, event) for time in range(600) for step, event in ((0, "appeared"), (1, "left"))]
    run(tmp_path, 0, 700, *stays, quota_bytes=500_000)
    timeline = read_timeline(tmp_path, 0, 700)
    (gap,) = timeline.gaps
    assert (gap.began, gap.reason) == (0, "no record") and 0 < timeline.incidents[0].began <= gap.ended


def test_a_missing_index_is_made_again(night):
    before = read_timeline(night, now=9000)
    with closing(sqlite3.connect(night / "journal/journal.sqlite")) as connection:
        connection.executescript("DROP TABLE spans; DROP TABLE watches")
    assert read_timeline(night, now=9000) == before
