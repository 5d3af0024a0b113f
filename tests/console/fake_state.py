"""A console's state that tests fill by hand, with no radio and no model behind it."""

from dataclasses import replace

from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst
from rfwarden.live.console_state import ConsoleState, Installation
from rfwarden.live.events import Alert, Health, TrackView
from rfwarden.live.waterfall import LOWEST_DB, Coverage, WaterfallRow
from rfwarden.model.recogniser import Verdict
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.enrolment import KindChangeError

HEALTH = Health("rtl_tcp://mast:1234", 20e6, 2440e6, "site.rfw", 10.0, 1.0, 1234, ())
ONE_RADIO = (Coverage("mast"),)
DRONE = TrackView(1, "frsky", "frsky", True, 1.0, 10.0, 440, (2432e6, 2447e6), 3e5, 0.009, 21.0, 0.1, Kind.DRONE)
DRONE = replace(DRONE, confirmed=True, description="FrSky remote control")
STRANGER = TrackView(2, None, "bluetooth", False, 2.0, 10.0, 60, (2445.01234e6,), 12e3, None, 12.0, 0.9)
WIFI = TrackView(3, "wifi", "wifi", False, 0.0, 10.0, 900, (2437.2e6,), 16e6, None, 30.0, 0.1, Kind.HARMLESS)


def alert(track, event="appeared", **facts):
    return replace(Alert(f"a{track.id}", event, 1.8e9, "mast", track, None), **facts)


def row(start_s, level_db=-80, low_hz=2430e6, radio=0):
    return WaterfallRow(radio, start_s, 0.02, low_hz, low_hz + 20e6, bytes([level_db - LOWEST_DB] * 512))


def burst(track, start_s, frequency_hz=2440e6, bandwidth_hz=1e4, **facts):
    box = Burst(start_s, 1e-4, frequency_hz - 2440e6, bandwidth_hz, 20.0)
    return Detection(box, Verdict(None, "wifi", 1, 0), frequency_hz, track=track, **facts)


class FakeModels:
    def __init__(self):
        self.names, self.undoable, self.named = {}, None, []
        self.before_naming = lambda: None

    def enrol(self, bursts, label, kind, change_kind):
        self.before_naming()
        if not change_kind and self.names.get(label, kind) != kind:
            raise KindChangeError(label, "is marked otherwise", "Mark it")
        self.named.append((bursts.track, label, kind))


class FakeState(ConsoleState):
    def __init__(self, home=None, radios=ONE_RADIO, position=None):
        self.now = 0.0
        super().__init__(HEALTH, FakeModels(), Installation("mast", position, home, radios), lambda: self.now)

    def hear(self, *tracks, health=HEALTH):
        """Show these tracks, after ten seconds of noise on each radio."""
        self.update(health, tracks)
        for radio in range(len(self.installation.radios)):
            self.show_row(row(9.98, radio=radio))
