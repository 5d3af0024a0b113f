"""What users see of an emitter: its label, grade, description and details, which every display must agree on."""

import json
import re
from html import unescape

import numpy as np
import pytest
from remotes import record

from rfwarden import simulate as sim
from rfwarden.console.encoding import timeline_fields
from rfwarden.live.events import Alert, parse_report, report_fields, report_json
from rfwarden.live.incidents import read_timeline
from rfwarden.live.sinks.tak import _markers
from rfwarden.live.sources import open_source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.recordings import Overrides, open_recording, write_sigmf
from rfwarden.simulate.emitter import Hopper, Slot
from rfwarden.simulate.waveforms.linear import Linear
from rfwarden.workflows.site import Additions

DRONE, WORDS = "frsky-accst", 'Bob\'s <b>quad</b> [red] & "co"'


def recorded(stem, rate_hz, centre_hz, seconds, *sources, stated=True):
    samples = sim.Scene(rate_hz, centre_hz, seconds, sources).samples()
    return write_sigmf(stem, samples / 64, rate_hz, centre_hz if stated else None)


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def test_every_display_agrees_on_a_drone_and_an_unknown_emitter(rfwarden, tmp_path):
    remote = sim.Source(sim.LINKS[DRONE].draw(np.random.default_rng(0), "eu"), 25)
    stranger = Hopper("stranger", (Slot("", Linear(50e3, 4), 0.015),), 0.04, (2440.8e6,), 1)
    path = recorded(tmp_path / "air", 4e6, 2440e6, 1.7, remote, sim.Source(stranger, 15))
    assert rfwarden("model", "describe", "drones", DRONE, WORDS, "--home", "home").status == 0
    scan = ("scan", path, "--home", "home")

    tracks = rfwarden(*scan, "--json", "--tracks").objects
    drone, unknown = sorted((each for each in tracks if each["confirmed"]), key=lambda each: not each["drone"])
    facts = ("label", "description", "modulation", "symbol_rate_hz", "period_s")
    assert [drone[name] for name in facts[:4]] == [DRONE, WORDS, None, None]
    assert [unknown[name] for name in facts] == [None, None, "qpsk", *map(nearly, (50e3, 0.04))]

    summary = rfwarden(*scan, "--annotate", "--report", "page.html").out
    assert f"Confirmed drone: {DRONE} ({WORDS}), at " in summary
    assert "Confirmed: unknown emitter (QPSK, 50 kBd), at 2.4408 GHz" in summary
    page = (tmp_path / "page.html").read_text()
    assert [words(each) for each in re.findall(r'<p class="headline alarm">(.*?)</p>', page)] == [
        f"1 confirmed drone link: {DRONE} ({WORDS})."
    ]
    assert "confirmed emitter: unknown (QPSK, 50 kBd)" in words(page) and "<b>quad" not in page

    bursts = sorted(rfwarden(*scan, "--json").objects, key=lambda each: each["start_s"])
    labels = {each["track"]: each["label"] for each in tracks}
    assert all(each["label"] in (None, labels[each["track"]]) for each in bursts)
    notes = open_recording(path).annotations
    assert [each.label for each in notes] == [each["label"] or "unknown" for each in bursts]
    assert all(each.comment.endswith(f"confirmed {DRONE} ({WORDS})") for each in notes if each.label == DRONE)

    watch = Watch(open_source(str(path), Overrides()), WatchOptions(home=tmp_path / "home"))
    alerts = [each for each in watch.events() if isinstance(each, Alert)]
    expected = sorted(json.dumps([each[name] for name in facts[:3]]) for each in (drone, unknown))
    for event in ("appeared", "left"):
        sent = (report_fields(each) for each in alerts if each.event == event)
        assert sorted(json.dumps([each[name] for name in facts[:3]]) for each in sent) == expected
    assert [parse_report(report_json(each)).track for each in alerts] == [each.track for each in alerts]
    details = {(DRONE, WORDS), (None, "QPSK, 50 kBd")}
    shown = timeline_fields(read_timeline(tmp_path / "home"), alerts[0].sensor)["incidents"]
    assert {(each["label"], each["details"]) for each in shown} == details
    remarks = [marker.remarks for each in alerts for marker in _markers(each, "a-u-G", (0, 0))]
    lines = rfwarden("history", "--home", "home").out
    assert all(f"({text}) heard" in "".join(remarks) and f": {text}, " in lines for _, text in details)


def nearly(value):
    return pytest.approx(value, rel=0.005)


@pytest.mark.parametrize(("stated", "channels"), [(True, ["R7", "F8"]), (False, [])])
def test_a_glimpse_of_video_is_named_with_its_channel(rfwarden, tmp_path, stated, channels):
    video = sim.tuned(sim.LINKS["fpv-analog"].draw(np.random.default_rng(0)), 5880e6)
    path = recorded(tmp_path / "air", 20e6, 5882e6, 0.02, sim.Source(video, 25), stated=stated)
    [track] = [each for each in rfwarden("scan", path, "--json", "--tracks").objects if each["drone"]]
    assert (track["label"], track["video_channels"]) == ("fpv-analog", channels)
    summary = rfwarden("scan", path).out
    assert f"{'Confirmed' if track['confirmed'] else 'Possible'} drone: fpv-analog" in summary
    assert ("channel R7 or F8" in summary) == stated


def test_a_possible_drone_is_listed_and_not_headlined(rfwarden, tmp_path, model_path):
    rfwarden("model", "mark", model_path, "gate", "--drone", "--out", "site.rfw")
    path = record(tmp_path / "air", ["gate"])
    summary = rfwarden("scan", path, "--model", "site.rfw", "--report", "page.html", "--annotate").out
    assert "Possible drone: gate, at " in summary and "possible gate (drone)" in summary and "Confirmed" not in summary
    page = (tmp_path / "page.html").read_text()
    assert "possible gate" in words(page) and not re.search(r'class="(alarm|badge|box warm\d)"', page)
    assert open_recording(path).annotations[-1].comment.endswith("possible gate")


def test_a_description_follows_its_label_and_can_be_changed(rfwarden, tmp_path, model_path):
    meter = record(tmp_path / "meter", ["meter"] * 3)
    enrol = ("enroll", "meter", meter, "--model", model_path, "--out", "site.rfw", "--description")
    rfwarden(*enrol, "two\nlines").assert_refused("--description", "cannot be a description", "200 printable")
    assert rfwarden(*enrol, f" {WORDS} ").status == 0
    rfwarden("model", "rename", "site.rfw", "meter", "gas")
    assert rfwarden("info", "site.rfw", "--json").objects[0]["profiles"]["gas"]["description"] == WORDS
    assert WORDS in rfwarden("info", "site.rfw").out
    rfwarden("model", "describe", "site.rfw", "gas", "")
    assert WORDS not in rfwarden("info", "site.rfw").out
    rfwarden("model", "describe", "site.rfw", "meter", "x").assert_refused("meter", "not a label", "gas")
    assert Additions(descriptions={"meter": WORDS}).relabelled("meter", "gas").descriptions == {"gas": WORDS}


def test_two_drones_of_one_kind_are_two_in_the_report(rfwarden, tmp_path):
    remotes = (sim.Source(sim.LINKS[DRONE].draw(np.random.default_rng(seed), "eu"), 20 + 6 * seed) for seed in (0, 1))
    rfwarden("scan", recorded(tmp_path / "air", 10e6, 2440e6, 1.5, *remotes), "--report", "page.html", "--home", "home")
    assert f"2 confirmed drone links: {DRONE}" in words((tmp_path / "page.html").read_text())
