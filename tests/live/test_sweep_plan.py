from contextlib import closing

import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.live.bands import parse_band
from rfwarden.live.scheduler import Scheduler
from rfwarden.live.sources import open_source
from rfwarden.live.sources.simulated import Simulated
from rfwarden.live.sweep_plan import Hearing, plan_sweep, unheard_links
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.recordings import Overrides

CLASSES = bundled_recogniser().classes
RTL_SDR = {"rate_hz": 2.4e6, "ranges_hz": ((24e6, 1766e6),)}


def plan(*bands, rate_hz=20e6, **traits):
    radio = Simulated(name="radio", sample_rate_hz=rate_hz, center_frequency_hz=None, sources=(), **traits)
    return plan_sweep(radio, [parse_band(each) for each in bands], CLASSES)


def is_always_whole(swept, centres_hz, width_hz):
    lows_hz, highs_hz = np.array(swept.passbands_hz).T[:, :, None]
    reach_hz = width_hz / 2 + swept.dither_hz - 1e3
    return ((lows_hz <= np.subtract(centres_hz, reach_hz)) & (np.add(centres_hz, reach_hz) <= highs_hz)).any(0).all()


@pytest.mark.parametrize("text", ["2.4", "2,4G", "wifi", "928M-902M", "902-928M", "", "0-1G"])
def test_a_wrong_band_gets_one_message_with_the_choices(text):
    with pytest.raises(InputError, match=r"is not a band. Use 2\.4G, 5\.8G, 868M, 915M, 433M, or LOW-HIGH"):
        parse_band(text)


@pytest.mark.parametrize(
    ("band", "rate_hz", "packet_hz"),
    [
        ("2.4G", 20e6, 2.2e6),
        ("5.8G", 20e6, 2.1e6),
        ("5.8G", 56e6, 8.9e6),
        ("915M", 2.4e6, 0.58e6),
        ("868M", 2.4e6, 0.58e6),
    ],
)
def test_a_packet_anywhere_in_the_band_is_whole_in_some_passband(band, rate_hz, packet_hz):
    swept = plan(band, rate_hz=rate_hz)
    low_hz, high_hz = swept.bands[0].low_hz, swept.bands[0].high_hz
    assert is_always_whole(swept, np.linspace(low_hz + packet_hz / 2, high_hz - packet_hz / 2, 2000), packet_hz)
    assert len(swept.tunings) <= 1 + (high_hz - low_hz) / (0.5 * rate_hz)


@pytest.mark.parametrize("usable_share", [0.75, 0.8, 0.9])
def test_droneid_is_whole_on_each_known_channel_and_gets_a_period_there(usable_share):
    swept = plan("2.4G", "5.8G", usable_share=usable_share)
    channels_hz = np.array([2399.5, 2414.5, 2429.5, 2444.5, 2459.5, 5756.5, 5776.5, 5796.5]) * 1e6
    assert is_always_whole(swept, channels_hz, 8.9e6)
    long_hz = [each.center_frequency_hz for each in swept.tunings if each.beacon_s > 0.64]
    assert len(long_hz) == 8 and np.abs(np.sort(long_hz) - channels_hz).max() < 4.5e6


def test_a_band_that_fits_is_not_swept_and_is_off_the_dc_spike():
    swept = plan("868M")
    assert not swept.is_swept and swept.tunings[0].center_frequency_hz > 870e6
    assert is_always_whole(swept, [866.5e6], 7e6)


def test_no_frequency_is_on_the_dc_spike_in_two_passes_running():
    swept = plan("2.4G")
    survey = swept.survey()
    first, second = ([next(survey).center_frequency_hz for _ in swept.tunings] for _ in range(2))
    assert np.abs(np.subtract.outer(first, second)).min() >= 0.4e6


def test_dwells_follow_the_slowest_link_of_each_band():
    dwells_s = {each.band.name: each.dwell_s for each in plan("868M", "2.4G", "5.8G").tunings}
    assert dwells_s == pytest.approx({"868M": 2 * 0.131, "2.4G": 2 * 0.04, "5.8G": 0.04}, rel=0.05)


def test_what_a_radio_cannot_hear_is_named_with_the_reason():
    swept = plan("433M", "2.4G", **RTL_SDR)
    assert "2.4G is out of the radio's range, and is not watched." in Scheduler(swept).describe()
    planned, ranged = unheard_links([Hearing(2.4e6, swept.passbands_hz, swept.radio.ranges_hz)], CLASSES)
    assert "outside the watched bands" in planned and "tbs-crossfire" in planned and "sik" not in planned + ranged
    assert "out of the radio's range" in ranged and "dji-droneid" in ranged
    narrow, *_ = unheard_links([Hearing(4e6, [(2435e6, 2439e6)], None)], CLASSES)
    assert narrow == "Not watched, as they are too wide for the sample rate: dji-droneid, fpv-analog."
    assert unheard_links([Hearing(20e6, plan("868M", "2.4G", "5.8G").passbands_hz, None)], CLASSES) == []


def test_a_plan_that_cannot_work_is_refused():
    with pytest.raises(InputError, match=r"cannot be tuned to 2\.4G. Give a band within 24 MHz to 1\.766 GHz"):
        plan("2.4G", **RTL_SDR)
    with pytest.raises(InputError, match="over 256 tunings"):
        plan("1M-1000000G")


def test_a_gap_in_the_radios_range_is_named():
    swept = plan("1080M-1360M", rate_hz=2.4e6, ranges_hz=((52e6, 1100e6), (1250e6, 2200e6)))
    _, gap = Scheduler(swept).describe()
    assert "is not watched from 1.1009 GHz to 1.2491 GHz" in gap


def test_a_tuning_that_the_driver_refuses_in_every_other_pass_is_left_out(plug_in):
    def centres_hz(source):
        with closing(open_source(source, Overrides(sample_rate_hz=2e6))) as radio:
            survey = plan_sweep(radio, [parse_band("868M")], CLASSES).survey()
            return {next(survey).center_frequency_hz for _ in range(40)}

    usual_hz = sorted(centres_hz(plug_in().source))
    faulty = plug_in("b2", refuse_from_hz=usual_hz[5] - 1, refuse_to_hz=usual_hz[5] + 1)
    assert centres_hz(faulty.source) == {*usual_hz[:4], *usual_hz[6:]}
