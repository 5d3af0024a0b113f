"""The page in Chromium: first over a state that is filled by hand, then against a real `watch`."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat

import pytest
from console.browser import CHROMIUM, DRIVER, ENTER, PATIENCE_S, TAB, chromium
from console.fake_state import DRONE, HEALTH, STRANGER, WIFI, FakeState, alert, burst, row
from remotes import CENTER_HZ, RATE_HZ, SLOT, on_air

from rfwarden.console.server import serving
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.identity import Concern, Identity, Source
from rfwarden.live.bands import BANDS
from rfwarden.live.events import Status
from rfwarden.live.journal import Entry, Journal, read_journal
from rfwarden.live.sources import source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.live.waterfall import Coverage
from rfwarden.recordings import open_recording

pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH")

DOWN = "\ue015"
MARKUP = "<script>alert(1)</script><img src=x>"
RED, ORANGE, NOISE, BLIND = "255,90,82", "255,159,64", "11,16,25", "42,29,69"
METER = on_air(["meter"] * 24, 0)[0]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def state(tmp_path):
    return FakeState(tmp_path, position=(51.0, 7.0))


@pytest.fixture
def url(state):
    with serving(state, "127.0.0.1:0") as url:
        yield url


def banner(browser, state, headline):
    browser.wait(f"document.getElementById('banner').dataset.state == {state!r}")
    browser.shows("#headline", headline)


def spot(browser, across, down, panel=0):
    """The window's x and y of a place in a waterfall, given as shares of its plot, and the colours within 3 pixels."""
    return browser.value(f"""(() => {{
        const canvas = document.querySelectorAll('#bands canvas')[{panel}], box = canvas.getBoundingClientRect();
        const x = 38 + {across} * (canvas.width - 40), y = 7 + {down} * (canvas.height - 29);
        const data = canvas.getContext('2d').getImageData(x - 3, y - 3, 7, 7).data;
        const colours = Array.from({{length: 49}}, (_, i) => data.slice(4 * i, 4 * i + 3).join());
        return [box.left + x, box.top + y, [...new Set(colours)]];
    }})()""")


def test_the_banner_names_the_gravest_state_and_drones_come_first(browser, state, url):
    browser.open(url)
    banner(browser, "starting", "Starting")
    state.hear(WIFI, STRANGER, replace(DRONE, confirmed=False))
    banner(browser, "quiet", "No drone heard")
    assert browser.texts("#others .status") == ["Not confirmed · 2432.0 to 2447.0 MHz", "Harmless · 2437 MHz"]
    state.show_alert(alert(replace(DRONE, id=9), allowed=True))
    banner(browser, "allowed", "Allowed drone")
    state.hear(
        STRANGER,
        replace(DRONE, concern=Concern.NO_IDENTITY),
        health=replace(HEALTH, troubles=("The input is clipping",)),
    )
    banner(browser, "trouble", "Sensor in trouble")
    state.show_alert(alert(STRANGER))
    banner(browser, "unknown", "Unknown transmitter")
    state.show_alert(alert(DRONE))
    banner(browser, "drone", "Drone detected")
    assert browser.texts("#warning, #blind") == ["Sensor in trouble: The input is clipping", "1 s (10%)"]
    assert browser.texts("#present .number") == ["1", "2", "9"]
    assert browser.texts("#present .frequency")[:2] == ["2432.0 to 2447.0 MHz · no identity heard", "2445.012 MHz"]
    assert browser.value("document.title") == "Drone detected · rfwarden"


def test_an_alert_sounds_until_it_is_acknowledged_and_a_missed_drone_waits(browser, state, url):
    state.hear(DRONE)
    browser.open(url)
    browser.value(
        "void (window.notes = 0, OscillatorNode.prototype.start = OscillatorNode.prototype.stop = () => notes++)"
    )
    browser.click("#headline")
    browser.shows("#sound", "Sound is on")
    state.show_alert(alert(DRONE))
    browser.wait("notes > 0")
    browser.click("#acknowledge")
    browser.shows("#present .status", "acknowledged")
    assert browser.value("document.querySelector('#banner.urgent, #acknowledge:not([hidden])')") is None
    for each in (
        alert(DRONE, "left", reason="silent"),
        alert(DRONE, id="b"),
        alert(DRONE, "left", id="b", reason="silent"),
    ):
        state.show_alert(each)
    banner(browser, "unknown", "Drone alert missed")
    browser.click("#acknowledge")
    browser.shows("#detail", "The sensor is listening")


def test_a_restart_keeps_an_unseen_drone_and_a_silenced_trouble_silences_no_other(browser, state, tmp_path):
    def sounds_later():
        """Let a minute pass on the page, and say whether the banner then calls."""
        browser.value("void (performance.now = (now => () => now() + 60e3)(performance.now.bind(performance)))")
        state.hear(health=replace(state.snapshot().health, model=(mark := str(time.time()))))
        browser.shows("#model", mark)
        return browser.value("document.getElementById('banner').classList.contains('urgent')")

    down = replace(HEALTH, troubles=("A sink is down",))
    state.hear(health=down)
    with serving(state, "127.0.0.1:0") as url:
        browser.open(url)
        assert sounds_later()
        browser.click("#acknowledge")
        state.show_alert(alert(DRONE))
        banner(browser, "drone", "Drone detected")
    state = FakeState(tmp_path)
    state.hear()
    with serving(state, url.split("/")[2]):
        banner(browser, "unknown", "Drone alert missed")
        browser.click("#acknowledge")
        state.hear(health=down)
        browser.shows("#detail", "A sink is down")
        assert not sounds_later()
        state.hear(health=replace(down, troubles=(*down.troubles, "Jamming")))
        browser.shows("#detail", "Jamming")
        assert sounds_later()


def test_a_card_shows_whether_the_level_rises(browser, state, url):
    tracks = [replace(DRONE, id=number) for number in (1, 2, 3)]
    for track, slope_db in zip(tracks, (1.5, 0.1, -1.5), strict=True):
        state.show_alert(alert(track))
        for second in range(11):
            state.show_burst(burst(track.id, second, power_dbfs=-50 + slope_db * second), None, Kind.DRONE)
    state.hear(*tracks)
    browser.open(url)
    assert browser.texts("#present .trend") == [
        "▲ Stronger: may be closing in",
        "Steady signal",
        "▼ Weaker: may be leaving",
    ]


def test_the_waterfall_marks_each_drone_but_no_harmless_traffic_until_that_is_selected(browser, state, url):
    other = replace(DRONE, id=4)
    for index in range(499):
        if not 100 <= index < 150:
            state.show_row(row(index * 0.02))
    for track, start_s, frequency_hz in ((DRONE, 8, 2445e6), (other, 6, 2435e6), (WIFI, 4, 2440e6)):
        state.show_burst(burst(track.id, start_s, frequency_hz), None, track.kind)
    state.show_alert(alert(DRONE))
    state.show_alert(alert(other))
    state.hear(DRONE, other, WIFI)
    browser.open(url)
    assert RED in spot(browser, 0.75, 0.2)[2] and ORANGE in spot(browser, 0.25, 0.4)[2]
    assert BLIND in spot(browser, 0.5, 0.75)[2]
    x, y, colours = spot(browser, 0.5, 0.6)
    assert colours == [NOISE]
    browser.point(x, y, press=True)
    assert re.fullmatch(r"2440\.0\d MHz · .80 dBFS · 6 s ago · 3 wifi", browser.texts("#readout")[0])
    assert browser.texts("[aria-pressed=true]") == ["3"]
    assert "195,205,216" in spot(browser, 0.5, 0.6)[2] and RED not in spot(browser, 0.75, 0.2)[2]


def test_each_band_of_each_radio_is_shown_and_a_stalled_one_says_so(browser, tmp_path):
    state = FakeState(tmp_path, (Coverage("hackrf", BANDS[:2], 8.0), Coverage("rtl")))
    state.show_row(row(1.0, -80, 5700e6))
    state.hear(DRONE)
    with serving(state, "127.0.0.1:0") as url:
        browser.open(url)
        assert browser.texts("#bands figcaption") == ["2.4 GHz band · hackrf", "5.8 GHz band · hackrf", "rtl"]
        assert spot(browser, 70 / 310, 0.05, panel=1)[2] == [NOISE]  # held since its visit
        state.now = 20
        state.show_row(row(10.0))
        banner(browser, "trouble", "Sensor in trouble")
        assert browser.texts("#detail") == ["No samples from rtl"]
        state.now = 40
        banner(browser, "trouble", "Sensor is not hearing")
        browser.shows("#others .card", "Last heard 19 s ago")
        assert BLIND in spot(browser, 0.5, 0.05)[2]


def test_a_name_is_given_by_keyboard_after_a_refusal_and_a_question(browser, state, url):
    def refuse():
        raise InputError("track 2", "too few <b>bursts</b>", "Wait")

    state.models.before_naming, state.models.names = refuse, {"Kite": Kind.HARMLESS}
    state.show_alert(alert(STRANGER))
    browser.open(url)
    browser.click("#present .rename")
    browser.press("Kite" + TAB + DOWN + ENTER)
    browser.shows("#outcome.failed", "track 2: too few <b>bursts</b>. Wait.")
    state.models.before_naming = lambda: None
    browser.press(ENTER)
    browser.shows("#outcome.failed", "Kite is marked otherwise.")
    browser.press(TAB + " " + ENTER)
    browser.wait("!document.querySelector('dialog[open]')")
    assert state.models.named == [(2, "Kite", Kind.DRONE)]


def test_a_drone_and_its_operator_are_plotted_around_the_sensor(browser, state, url):
    # A degree of latitude is 111.2 km, and one of longitude 70.0 km here.
    identity = Identity(Source.DRONEID, "1WNB", "Mavic Air 2", 51.0036, 7.0, 42.0, 51.0, 7.0 - 1 / 350)
    state.show_alert(alert(replace(DRONE, identity=identity, concern=Concern.TWO_PLACES)))
    browser.open(url)
    facts = dict(zip(browser.texts("#present dt"), browser.texts("#present dd"), strict=True))
    assert facts["Drone"] == "400 m north (0°) of the sensor, at 51.00360, 7.00000"
    assert (facts["Serial"], facts["Height"], facts["Operator"][:17]) == ("1WNB", "42 m", "200 m west (270°)")
    assert browser.texts("#present .concern") == [Concern.TWO_PLACES.capitalize()]
    middles = "map(node => node.getBBox()).map(box => [box.x + box.width / 2, box.y + box.height / 2])"
    operator, drone = browser.value(f"[...document.querySelectorAll('#map .marker')].{middles}")
    assert [*operator, *drone] == pytest.approx([-125 / 3, 0, 0, -250 / 3], abs=0.5)  # the rim is at 600 m


@pytest.mark.parametrize("width", [390, 1280])
def test_markup_stays_text_nothing_is_cut_off_and_controls_suit_a_finger(browser, tmp_path, width):
    text, state = MARKUP + "w" * 150, FakeState(tmp_path, (Coverage(MARKUP), Coverage(MARKUP, BANDS[:2], 1.0)))
    identity = Identity(Source.DRONEID, MARKUP, MARKUP, 51.0, 7.0, 1.0, 51.1, 7.0)
    track = replace(DRONE, label=text, description=None, identity=identity)
    state.models.names, state.models.undoable = {text: Kind.DRONE}, text
    state.show_alert(alert(track))
    state.hear(track, replace(WIFI, description=text), health=replace(HEALTH, source=text, troubles=(text,)))
    journal, now = Journal(tmp_path, "mast", ()), time.time()
    trouble = Status("t", "trouble", now, "mast", "watching", (), MARKUP, text)
    journal.write([Entry(alert(track, time=now)), Entry(trouble)])
    with serving(state, "127.0.0.1:0") as url:
        browser.open(url, width, 800)
        places = (
            "#detail #warning #present #others #names #last-change #troubles #source #bands #history #history>*>*>dl"
        )
        for selector in places.split():
            browser.shows(selector, MARKUP)
        assert browser.value("document.querySelectorAll('body script, body img[src]').length") == 0
        shown = "[...document.querySelectorAll('body *')].filter(node => node.checkVisibility())"
        beyond = "node.getBoundingClientRect().right > document.documentElement.clientWidth"
        small = "node.matches('button, select, summary') && Math.min(node.offsetWidth, node.offsetHeight) < 44"
        assert browser.value(f"{shown}.filter(node => {beyond} || {small}).map(node => node.outerHTML)") == []
        loaded = browser.value("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert {each[: url.index("#")] for each in loaded} == {url.split("#")[0]}
        assert [each for each in browser.complaints() if url.split("#")[0] in each] == []


@contextmanager
def watching(home, address):
    """Run the command on a pipe that gets a meter's packets and then stalls. Yield the address that it prints."""
    command = [
        sys.executable,
        "-m",
        "rfwarden",
        "watch",
        "-",
        "--format",
        "cf32",
        "--rate",
        "250k",
        "--center",
        "433.92M",
    ]
    command += ["--console", "--console-address", address, "--home", home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sensor:
        try:
            url = next(found[0] for line in sensor.stderr if (found := re.search(r"http://\S+", line.decode())))
            sensor.stdin.write(METER.tobytes() * 2)
            sensor.stdin.flush()
            yield url
        finally:
            sensor.terminate()
            sensor.communicate(timeout=PATIENCE_S)


def test_an_open_page_outlives_a_restart_and_then_offers_the_earlier_clip(browser, tmp_path):
    with watching(tmp_path, "127.0.0.1:0") as url:
        browser.open(url + "x")
        banner(browser, "lost", "Link not valid")
        browser.open(url)
        browser.shows("#present .title", "Unknown transmitter")
        banner(browser, "trouble", "Sensor is not hearing")
    banner(browser, "lost", "No contact with the sensor")
    with watching(tmp_path, url.split("/")[2]) as again:
        assert again == url
        browser.shows("#history li", "then the sensor was stopped")
        browser.shows("#history li", "Sensor was stopped")
        browser.shows("#history li", "alert still open")
        assert browser.value("document.getElementById('banner').dataset.state") != "lost"
        browser.value("document.querySelector('#history li:last-child').scrollIntoView()")
        browser.wait("[...document.querySelectorAll('#history img')].at(-1).naturalWidth > 0")
        browser.download_to(tmp_path)
        browser.click("#history li:has(button):not(:has(~ li button)) button")
        deadline = time.monotonic() + PATIENCE_S
        while not (clips := list(tmp_path.glob("*.sigmf"))) and time.monotonic() < deadline:
            time.sleep(0.05)
    original = open_recording(tmp_path / "clips" / f"{clips[0].stem}.sigmf-meta")
    assert open_recording(clips[0]).samples == original.samples > 0


@dataclass(kw_only=True)
class Meter(source.Source):
    def read(self, stop):
        for block in repeat(METER[:SLOT]):
            if stop.wait(0.04):
                return
            yield source.Chunk.of(block, CENTER_HZ)


def test_a_name_is_given_changed_removed_and_undone_within_one_alert(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("rfwarden.workflows.enrolment._check_other_classes", lambda *_: None)  # slow, and has its tests
    air = Meter(name="air", sample_rate_hz=RATE_HZ, center_frequency_hz=CENTER_HZ, pace="reader")
    watch = Watch(air, WatchOptions(home=tmp_path, waterfall=True))
    sensing = threading.Thread(target=lambda: [None for _ in watch.events()])
    with serving(watch.console_state, "127.0.0.1:0") as url:
        sensing.start()
        try:
            browser.open(url)
            browser.click("#present .rename")
            browser.press("Gas" + ENTER)
            browser.shows("#toast", "is now called Gas")
            banner(browser, "unknown", "Named transmitter")
            browser.click("#present .rename")
            browser.value("void document.getElementById('label').select()")
            browser.press(MARKUP + TAB + DOWN + ENTER)
            banner(browser, "drone", "Drone detected")
            browser.click("#names button")
            browser.click("#remove")
            banner(browser, "unknown", "Unknown transmitter")
            browser.click("#toast .undo")
            browser.shows("#present .title", MARKUP)
        finally:
            watch.stop()
            sensing.join()
    events = [each for each in map(json.loads, read_journal(tmp_path, routine=False)) if "track" in each]
    story = [("appeared", None), *(("updated", label) for label in ("Gas", MARKUP, None, MARKUP)), ("left", MARKUP)]
    assert [(each["event"], each["label"]) for each in events] == story
    assert len({each["id"] for each in events}) == 1 and events[-1]["reason"] == "sensor stopped"
