import errno
import json
import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from remotes import CENTER_HZ, RATE_HZ, SLOT, on_air, record, record_labels, scanned, sweep

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live import clips
from rfwarden.live.events import Alert, Notice
from rfwarden.live.incidents import read_timeline
from rfwarden.live.journal import read_journal
from rfwarden.live.model_reload import ModelReloader
from rfwarden.live.sources import open_source
from rfwarden.live.sources.reader import SampleReader
from rfwarden.live.sources.source import Chunk, Missing, Source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.model.calibration import Calibration
from rfwarden.model.file import load_model, open_model, save_model
from rfwarden.recordings import Overrides, open_recording
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.enrolment import enroll
from rfwarden.workflows.site import Site

METER = on_air(["meter"] * 24, 0)[0]


@dataclass(kw_only=True)
class Script(Source):
    items: list

    def read(self, stop):
        for item in self.items:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, Missing | Chunk):
                yield item
            else:
                yield from (Chunk.of(block, CENTER_HZ) for block in item.reshape(-1, SLOT))


def watching(home, *items, **options):
    source = Script(name="air", sample_rate_hz=RATE_HZ, center_frequency_hz=CENTER_HZ, pace="reader", items=items)
    return Watch(source, WatchOptions(home=home, **options))


def only(kind, events):
    return [each for each in events if isinstance(each, kind)]


def test_a_replay_gives_the_bursts_of_a_scan(tmp_path):
    path = record(tmp_path / "air", ["bell", "gate", "tyre"])
    events = Watch(open_source(str(path), Overrides()), WatchOptions(home=tmp_path)).events()
    watched = only(Detection, events)
    assert len(watched) >= 3 and watched == scanned(open_model("drones"), path)


def test_a_gap_keeps_the_clock_right_and_ends_no_track(tmp_path):
    watch = watching(tmp_path, METER, Missing(round(60 * RATE_HZ)), METER)
    events = list(watch.events())
    starts_s = np.array([each.burst.start_s for each in only(Detection, events)]).reshape(2, -1)
    assert starts_s[1] - starts_s[0] == pytest.approx(np.full(24, 62.5))
    assert (watch.health.stream_s, watch.health.blind_s) == (65, 60)
    assert [each.event for each in only(Alert, events)] == ["appeared", "left"]


def test_a_clip_teaches_a_model_to_name_the_live_emitter(tmp_path):
    appeared, left = only(Alert, watching(tmp_path, METER).events())
    assert (appeared.id, appeared.clip, appeared.track.label) == (left.id, left.clip, None)
    assert len(open_recording(Path(left.clip), Overrides()).annotations) == 16
    model = enroll(open_model("drones"), "meter", [Path(left.clip)], Overrides())
    labels = [each.verdict.label for each in scanned(model, record(tmp_path / "later", ["meter"] * 10 + ["tyre"]))]
    assert labels.count("meter") >= 8 and labels[-1] != "meter"


def test_train_takes_a_clip_in_the_folder_of_a_label(tiny_config, tmp_path):
    from rfwarden.learn.training import TrainOptions, train

    data = record_labels(tmp_path / "data", ["tyre"])
    for seed in (1, 2):
        list(watching(tmp_path, on_air(["meter"] * 24, seed)[0]).events())
    shutil.copytree(tmp_path / "clips", data / "meter")
    train(data, tmp_path / "new.rfw", TrainOptions(config=tiny_config, device="cpu"))
    assert load_model(tmp_path / "new.rfw").manifest.labels == ("meter", "tyre")


def test_a_full_disk_loses_the_clip_and_not_the_alert(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(clips, "write_sigmf", full)
    events = list(watching(tmp_path, METER).events())
    appeared, _ = only(Alert, events)
    (notice,) = only(Notice, events)
    assert notice.trouble and appeared.id in notice.message and "No space left" in notice.message


def test_a_source_that_fails_still_gives_its_alerts_and_notices(tmp_path):
    events = []
    with pytest.raises(InputError, match="unplugged"):
        failure = InputError("air", "was unplugged", "Plug it in")
        for event in watching(tmp_path, METER[: 20 * SLOT], failure, clip_quota_mb=1e-3).events():
            events.append(event)
    appeared, _ = only(Alert, events)
    assert any(f"{appeared.id} is lost" in each.message for each in only(Notice, events))


def test_a_dropped_watch_leaves_no_thread_of_the_engine(tmp_path):
    def stages():
        return [each for each in threading.enumerate() if each.name.startswith(("spectrogram", "search", "inference"))]

    events = watching(tmp_path, METER, METER).events()
    next(each for each in events if isinstance(each, Detection) and each.burst.start_s > 3)
    assert len(stages()) == 3
    del events
    assert not stages()


def test_each_tuning_keeps_its_own_floor(tmp_path):
    samples, breaks, tunings = sweep()
    chunks = [Chunk.of(*dwell) for dwell in zip(np.split(samples, breaks), tunings, strict=True)]
    found = only(Detection, watching(tmp_path, *chunks).events())
    assert [round(each.frequency_hz, -6) for each in found] == [tunings[2]] * 4


def test_a_sensor_that_is_behind_sheds_bursts_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(SampleReader, "pressure", lambda *_: 1.0)
    events = list(watching(tmp_path, on_air(["gate"] * 39, 0)[0]).events())
    began, ended = only(Notice, events)
    assert (began.topic, began.trouble, ended.topic, ended.trouble) == ("shedding", True, "shedding", False)
    assert ended.message.endswith(f"skipped: {39 - len(only(Detection, events))}.")


def test_a_named_track_and_the_calibration_pass_to_each_new_model(tmp_path):
    base, calibration, path = open_model("drones"), Calibration(drone_evidence={"x": 9}), tmp_path / "fleet/model.rfw"
    path.parent.mkdir()
    save_model(base, path)
    with Site(str(path), tmp_path).editing() as draft:
        draft.calibrate(calibration)
    watch = watching(tmp_path, METER, model=str(path))
    with pytest.raises(InputError, match="track 1"):
        watch.console_state.name_track(1, "meter", Kind.HARMLESS)
    for event in watch.events():
        if isinstance(event, Alert) and event.event == "appeared" and not event.track.label:
            watch.console_state.name_track(event.track.id, "meter", Kind.DRONE)
    notices = []
    reloader = ModelReloader(str(path), tmp_path, notices.append)
    save_model(replace(base, manifest=base.manifest.model_copy(update={"data": "the next round"})), path)
    reloader.reload_if_changed()
    manifest = reloader.recogniser.model.manifest
    assert (manifest.data, manifest.calibration) == ("the next round; meter enrolled", calibration)
    assert [each.trouble for each in notices] == [False]
    restarted = watching(tmp_path, on_air(["meter"] * 8, 1)[0], model=str(path))
    assert sum(each.drone and each.verdict.label == "meter" for each in only(Detection, restarted.events())) >= 6


def noise(seconds, level=1e-3):
    return (np.random.default_rng(0).normal(size=(round(seconds * RATE_HZ), 2)) @ [1, 1j] * level / 2**0.5).astype("c8")


def told(home, *items, **options):
    """The watch, and what its file sink and its journal hold after it."""
    watch = watching(home, *items, sinks=(str(home / "sink.jsonl"),), **options)
    list(watch.events())
    lines = (home / "sink.jsonl").read_text().splitlines()
    return watch, list(map(json.loads, lines)), list(map(json.loads, read_journal(home)))


def story(events):
    return [(each["event"], each.get("kind") or each["reason"]) for each in events if each["event"] != "heartbeat"]


def test_a_dead_and_a_clipping_input_reach_the_sinks(tmp_path):
    clipped = np.clip(noise(2, 4).view("f4"), -1, 1).view("c8")
    watch, sink, journal = told(tmp_path, noise(1), noise(3, 0), noise(2), clipped)
    assert story(sink) == story(journal)
    assert story(sink)[:3] == [("trouble", "dead input"), ("recovered", "dead input"), ("trouble", "clipping")]
    recovered = next(each for each in sink if each["event"] == "recovered")
    assert recovered["blind_s"] == pytest.approx(3, abs=0.4)
    assert (sink[-1]["state"], sink[-1]["duration_s"]) == ("stopped", 8) and "clipping" in sink[-1]["troubles"]
    assert sink[-1]["blind_s"] == pytest.approx(watch.health.blind_s, abs=1e-3)


def test_a_barrage_is_trouble_and_blind_time_and_ends_no_alert(tmp_path):
    watch, sink, _ = told(tmp_path, METER, noise(8, 0.0316), METER)
    assert story(sink) == [
        ("appeared", None),
        ("trouble", "jamming"),
        ("recovered", "jamming"),
        ("left", "sensor stopped"),
    ]
    assert next(each["state"] for each in sink if each["event"] == "trouble") == "blind"
    assert watch.health.stream_s == 13 and watch.health.blind_s == pytest.approx(8, abs=0.8)


def test_a_loss_that_lasts_until_the_sensor_stops_is_in_the_timeline_and_rings_no_sink_twice(tmp_path):
    _, sink, _ = told(tmp_path, noise(1), Missing(round(2 * RATE_HZ)), noise(1))
    assert [each["kind"] for each in sink if each["event"] == "trouble"] == ["missing samples"]
    [gap] = (each for each in read_timeline(tmp_path).gaps if each.state == "blind")
    assert (gap.reason, gap.blind_s) == ("missing samples", 2)


def test_an_emitter_that_falls_silent_leaves_for_that_reason(tmp_path):
    assert story(told(tmp_path, METER, noise(5.5))[1]) == [("appeared", None), ("left", "silent")]


def test_heartbeats_go_on_while_nothing_happens(tmp_path, monkeypatch):
    monkeypatch.setattr("rfwarden.live.status_reporter.HEARTBEAT_S", 0)
    first, *routine, last = told(tmp_path, noise(1))[2]
    assert (first["message"], last["message"]) == ("Started watching air.", "Stopped.")
    assert {(each["event"], each["state"], each["message"]) for each in routine} == {("heartbeat", "watching", None)}


def test_an_allowed_drone_is_in_the_journal_alone(tmp_path):
    model = enroll(open_model("drones"), "meter", [record(tmp_path / "ours", ["meter"] * 12)], Overrides())
    save_model(model, tmp_path / "site.rfw")
    (policy := tmp_path / "policy.toml").write_text('allowed = ["meter"]')
    watch, sink, journal = told(tmp_path, METER, model=str(tmp_path / "site.rfw"), policy=policy)
    assert story(sink) == [] and not watch.console_state.snapshot().alerts
    assert [(each["event"], each["label"], each["allowed"], each["clip"]) for each in journal[1:-1]] == [
        ("appeared", "meter", True, None),
        ("left", "meter", True, None),
    ]


def test_a_caller_that_drops_the_events_leaves_no_alert_open(tmp_path):
    events = watching(tmp_path, METER).events()
    next(each for each in events if isinstance(each, Alert))
    events.close()
    assert story(map(json.loads, read_journal(tmp_path))) == [("appeared", None), ("left", "sensor stopped")]


def test_an_unexpected_error_is_recorded_as_a_crash(tmp_path):
    with pytest.raises(ZeroDivisionError):
        told(tmp_path, METER, METER, ZeroDivisionError())
    assert story(map(json.loads, read_journal(tmp_path)))[-2:] == [
        ("trouble", "sensor crashed"),
        ("left", "sensor crashed"),
    ]


def test_an_open_alert_is_updated_in_the_journal_and_at_a_webhook(tmp_path, web, monkeypatch):
    monkeypatch.setattr("rfwarden.live.watching._HOUSEKEEPING_S", 0)
    monkeypatch.setattr("rfwarden.live.updates.HEARTBEAT_S", 0.2)
    watch = watching(tmp_path, on_air(["meter"] * 32, 0)[0], position=(1, 2), sinks=(f"http://127.0.0.1:{web.port}",))
    assert [each.event for each in watch.events() if isinstance(each, Alert)] == ["appeared", "left"]
    journal = [json.loads(text) for text in read_journal(tmp_path)]
    appeared, *updates, left = (each for each in journal if "track" in each)
    assert {(each["id"], each["event"]) for each in updates} == {(appeared["id"], "updated")}
    assert {(each["sensor_latitude"], each["sensor_longitude"]) for each in journal} == {(1, 2)}
    posted = [each.body for each in web.posts if "track" in each.body]
    assert (posted[0], posted[-1]) == (appeared, left)
