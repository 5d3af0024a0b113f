from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from broadcasts import legacy, wifi
from detections import CENTER_HZ, bluetooth, in_order, link, picture, pieces

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live.alerts import Alerter
from rfwarden.live.policy import Policy
from rfwarden.model.calibration import Calibration, Resident
from rfwarden.workflows.calibration import Background, _threshold, fit_calibration


def fitted(detections, seconds=20, per_hour=0.1):
    return fit_calibration(Background([(Path("site"), detections)], lambda: seconds), per_hour)


def alerts(detections, calibration):
    alerter = Alerter(Policy(), calibration)
    return sum(len(alerter.add(each)[1]) for each in detections)


def test_a_background_with_a_drones_identity_is_refused():
    with pytest.raises(InputError, match=r"remote-id.*while that drone is off"):
        fitted(in_order(legacy("A", b"a", 2), wifi("A", b"b", 2)))


def test_silence_keeps_the_defaults():
    assert fitted([]) == Calibration(background_s=20, false_alerts_per_hour=0.1)


def test_a_lasting_unknown_emitter_becomes_a_resident_and_hides_no_other():
    meter = link(None, 0.1, 20, channels_hz=(1e6, 2e6))
    calibration = fitted(meter)
    (resident,) = calibration.residents
    assert resident.channels_hz == (CENTER_HZ + 1e6, CENTER_HZ + 2e6)
    assert (resident.period_s, resident.bandwidth_hz, resident.duration_s) == pytest.approx((0.1, 3e5, 1e-3))
    assert (alerts(meter, None), alerts(meter, calibration)) == (1, 0)
    for change in ({"channels_hz": (8e6,)}, {"bandwidth_hz": 1e6}, {"duration_s": 5e-3}, {"period_s": 0.07}):
        facts = {"period_s": 0.1, "channels_hz": (1e6, 2e6)} | change
        assert alerts(link(None, until_s=5, **facts), calibration) == 1, change


def test_a_continuous_signal_becomes_a_resident_and_hides_no_other():
    calibration = fitted(in_order(pieces(None, 6), picture(6)))
    assert len(calibration.residents) == 1 and calibration.unknown_evidence == Calibration().unknown_evidence
    assert alerts(pieces(None, 30, piece_s=0.44), calibration) == 0
    for change in ({"channels_hz": (8e6,)}, {"bandwidth_hz": 1e6}, {"bandwidth_hz": 15e6}):
        assert alerts(pieces(None, 5, **change), calibration) == 1, change
    assert alerts(in_order(pieces(None, 5), link(None, 7e-3, 5, 1e-3, (0, 1e6, 2e6))), calibration) == 1


def test_the_residents_of_release_0_2_0_keep_their_meaning():
    """It cut a continuous signal into bursts of 2^22 samples, and left shorter transmissions whole."""

    def stored(duration_s, period_s):
        resident = Resident(bandwidth_hz=6e6, duration_s=duration_s, channels_hz=(CENTER_HZ,), period_s=period_s)
        return Calibration(residents=(resident,))

    endless, keyed = pieces(None, 10), [each for second in range(30) for each in pieces(None, second + 0.2, second)]
    assert (alerts(endless, None), alerts(endless, stored(0.2097, 0.2097)), alerts(endless, stored(0.2, 1))) == (
        1,
        0,
        1,
    )
    assert (alerts(keyed, None), alerts(keyed, stored(0.2, 1))) == (1, 0)


def test_frequent_mistakes_raise_the_threshold_but_a_link_still_passes_it():
    calibration = fitted(bluetooth(10, "frsky", 0.09), 10)
    later = bluetooth(10, "frsky", 0.09, seed=1)
    assert (alerts(later, None), alerts(later, calibration)) == (1, 0)
    assert alerts(link("frsky", 0.009, 3), calibration) == 1


def test_mistakes_about_one_label_do_not_hide_another():
    calibration = fitted(bluetooth(10, "frsky", 0.09), 10)
    assert set(calibration.drone_evidence) == {"frsky"}
    assert alerts(link("droneid", 3.09, 20, duration_s=6e-4, bandwidth_hz=9e6), calibration) == 1


def test_a_resident_on_two_channels_hides_nothing_between_them():
    calibration = fitted(link(None, 0.1, 20, channels_hz=(-8e6, 8e6)))
    assert alerts(link(None, 0.1, 20, channels_hz=(0,)), calibration) == 1


@pytest.mark.parametrize("events", [5, 0.5])
def test_the_threshold_is_passed_about_as_often_as_stated(events):
    """With 720 exponential peaks of mean two, a level is passed 720 exp(-level / 2) times."""
    rng = np.random.default_rng(0)
    passes = [720 * np.exp(-_threshold(rng.exponential(2, 720), events) / 2) for _ in range(300)]
    assert np.median(passes) == pytest.approx(events, rel=0.25)


@pytest.mark.parametrize(
    "drone",
    [
        link("frsky", 0.01, 4, 2),
        link("droneid", 0.6, 20, 2, duration_s=6e-4, bandwidth_hz=9e6),
        pieces("fpv-analog", 20, 2, piece_s=0.44),
    ],
    ids=["hopper", "beacon", "video"],
)
def test_a_background_with_a_drone_is_refused(drone):
    with pytest.raises(InputError, match=rf"site.*drone link \({drone[0].verdict.label}, from 2.0 s\)"):
        fitted(in_order(drone, bluetooth(1)))


@pytest.mark.parametrize("per_hour", [0, -1, float("nan"), float("inf")])
def test_an_impossible_rate_is_refused(per_hour):
    with pytest.raises(InputError, match="--false-alerts"):
        fitted([], per_hour=per_hour)


def test_an_unstated_link_in_the_background_is_named_and_not_hidden():
    quad = [replace(each, kind=Kind.UNSTATED) for each in link("my-quad", 0.01, 6)]
    calibration = fit_calibration(Background([(Path("site"), quad)], lambda: 6), 0.1, (named := []).append)
    assert (named, calibration) == (["my-quad"], fitted([], 6))


def test_a_band_that_is_recorded_again_is_replaced_and_the_others_are_kept():
    def band(centre_hz, evidence, heard=True):
        resident = Resident(bandwidth_hz=1e4, duration_s=0.01, channels_hz=(centre_hz,), period_s=None)
        edges = (centre_hz - 1e6, centre_hz + 1e6)
        return Calibration(unknown_evidence=evidence, residents=(resident,) * heard, bands_hz=(edges,))

    both = band(868e6, 12).after(band(434e6, 20))
    assert ([each.channels_hz for each in both.residents], both.unknown_evidence) == ([(434e6,), (868e6,)], 20)
    assert band(868e6, 12, heard=False).after(both).residents == both.residents[:1]
    assert band(434e6, 12).after(band(434e6, 20)) == band(434e6, 12)
    unplaced = band(0, 12).model_copy(update={"bands_hz": ()})
    assert unplaced.after(both).after(unplaced).residents == (*unplaced.residents, *both.residents)
