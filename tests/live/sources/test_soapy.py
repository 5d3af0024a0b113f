import ctypes
import itertools
import re
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from soapy_radio import COMPILER

from rfwarden.core.errors import InputError
from rfwarden.live.sources import open_source, soapy_api
from rfwarden.live.sources.radio import Dwell, Receiver, Tuned
from rfwarden.live.sources.source import Chunk, Missing, Outage, Settling
from rfwarden.recordings import Overrides

RATE_HZ = 1e6
TUNED = Overrides(sample_rate_hz=RATE_HZ, center_frequency_hz=2437e6)


def reading(source):
    return closing(source.read(threading.Event()))


def first(items, kind=Chunk):
    return next(item for item in items if isinstance(item, kind))


def samples(source, chunk):
    return source.sample_type.samples(source.sample_type.values(chunk.raw))


def test_every_signature_agrees_with_the_headers(soapy_module):
    headers = "".join(f"#include <SoapySDR/{name}.h>\n" for name in ("Device", "Logger", "Modules", "Version"))
    text = subprocess.run([COMPILER, "-E", "-P", "-x", "c", "-"], input=headers, capture_output=True, text=True).stdout
    plain = {"void": None, "int": ctypes.c_int, "size_t": ctypes.c_size_t, "double": ctypes.c_double}
    plain |= {"long": ctypes.c_long, "long long": ctypes.c_longlong, "_Bool": ctypes.c_bool}
    plain |= {"SoapySDRLogLevel": ctypes.c_int, "SoapySDRLogHandler": soapy_api._LogHandler}
    plain |= {"SoapySDRRange": soapy_api._Range, "SoapySDRKwargs": soapy_api._Kwargs}

    def ctype(declared):
        base, stars = re.sub(r"const|\*", "", declared).strip(), declared.count("*")
        if base in ("char", "void", "SoapySDRDevice", "SoapySDRStream") and stars:
            kind, stars = ctypes.c_char_p if base == "char" else ctypes.c_void_p, stars % (1 << 20) - 1
        else:
            kind = plain[base]
        for _ in range(stars):
            kind = ctypes.POINTER(kind)
        return kind

    for name, signature in soapy_api.SIGNATURES.items():
        result, arguments = re.search(rf"\)\)\) ([\w *]+?){name}\(([^)]*)\)", text).groups()
        declared = [re.sub(r"\w+$", "", each.strip()) for each in arguments.split(",") if each != "void"]
        # A string that the caller frees has to stay a pointer.
        returned = ctypes.c_void_p if result.strip() == "char *" else ctype(result)
        assert signature == (returned, *map(ctype, declared)), name


def test_without_the_library_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(soapy_api, "find_library", lambda _: "libabsent.so")
    with pytest.raises(InputError, match=r"SoapySDR: is not installed.*apt install soapysdr0.8-module-hackrf"):
        soapy_api.library.__wrapped__()


def test_a_hackrf_gets_its_usual_settings_and_is_released(plug_in, capfd):
    radio = plug_in()
    source = open_source("soapy:driver=HackRF", Overrides(center_frequency_hz=5.8e9))
    assert (source.sample_rate_hz, source.usable_share, source.gain_db, source.warnings) == (20e6, 0.75, 56, ())
    with reading(source) as items:
        assert first(items).center_frequency_hz == 5.8e9
    assert {"AMP": 0, "LNA": 32, "VGA": 24, "format CS8": 0, "closed": 0}.items() <= dict(radio.calls).items()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("native", "full_scale", "stored"),
    [
        ("CS8", 128, "ci8"),
        ("CS16", 2048, "ci16_le"),
        ("CS16", 32767, "ci16_le"),
        ("CF32", 4, "cf32_le"),
        ("CS12", 2048, "cf32_le"),
    ],
)
def test_samples_come_in_the_native_format_at_full_scale_one(plug_in, native, full_scale, stored):
    radio = plug_in(format=native, full_scale=full_scale)
    radio.air(2437e6, [0.25 - 0.75j] * 1000)
    with reading(source := open_source(radio.source, TUNED)) as items:
        assert samples(source, first(items)) == pytest.approx(0.25 - 0.75j, abs=1e-4)
    assert source.sample_type.name == stored


def test_the_rate_the_filter_and_the_centre_are_read_back(plug_in):
    radio = plug_in(clamp_rate_hz=2e6, max_bandwidth_hz=1e6, error_hz=5e3)
    source = open_source(radio.source, replace(TUNED, sample_rate_hz=8e6))
    assert (source.sample_rate_hz, source.usable_share) == (2e6, 0.5)
    assert source.warnings == (f"{radio.source} samples at 2 MHz, as it cannot do 8 MHz.",)
    with reading(source) as items:
        assert first(items).center_frequency_hz == 2437.005e6


@pytest.mark.parametrize(
    ("driver", "asked_hz", "rate_hz"), [("hackrf", 12e6, 12e6), ("hackrf", 40e6, 20e6), ("uhd", 12e6, 10e6)]
)
def test_a_driver_is_only_given_a_rate_that_it_can_do(plug_in, driver, asked_hz, rate_hz):
    with closing(open_source(plug_in(driver=driver).source, Overrides(sample_rate_hz=asked_hz))) as source:
        assert source.sample_rate_hz == rate_hz


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"max_hz": 1.7e9}, "it covers 1 MHz to 1.7 GHz"),
        ({"clamp_hz": 2e9}, "the radio went to 2 GHz instead"),
        ({"refuse_from_hz": 2e9}, "PLL not locked"),
        ({"refuse_from_hz": 2e9, "refusal": "log"}, "set_freq failed"),
    ],
)
def test_a_frequency_that_is_not_reached_is_refused(plug_in, script, cause):
    radio = plug_in(**script)
    with pytest.raises(InputError, match=f"cannot tune to 2.437 GHz: {cause}"):
        open_source(radio.source, TUNED)
    with closing(open_source(radio.source, Overrides())) as source:
        assert source.check_tunings([868e6, 2437e6]) == [2437e6]


def test_no_sample_carries_another_tunings_frequency_though_the_reader_lags(plug_in):
    radio, levels = plug_in(settling_s=0.004, refuse_from_hz=5e9), {868e6: 0.125, 2437e6: 0.25, 2450e6: -0.25}
    for centre_hz, level in levels.items():
        radio.air(centre_hz, [level] * 1000)
    source = open_source(radio.source, Overrides(sample_rate_hz=RATE_HZ))
    source.schedule = (Dwell(each, 0.01) for each in itertools.cycle([*levels, 5.8e9])).__next__
    heard, outages = dict.fromkeys(levels, 0), []
    with reading(source) as items:
        while len(outages) < 3:
            if isinstance(item := next(items), Chunk):
                assert set(samples(source, item).tolist()) == {levels[item.center_frequency_hz]}
                heard[item.center_frequency_hz] += len(item.raw) // 2
                time.sleep(0.02 * len(outages))
            elif isinstance(item, Outage):
                outages.append(item.cause)
    assert heard == dict.fromkeys(levels, 30_000)
    assert set(outages) == {"cannot tune to 5.8 GHz (PLL not locked)"}


def test_an_overflow_is_counted_as_the_samples_that_it_lost(plug_in):
    radio = plug_in(format="CF32", full_scale=1)
    radio.air(2437e6, np.arange(1 << 20) / (1 << 23))  # each sample states its number
    source = open_source(radio.source, replace(TUNED, sample_rate_hz=250e3))
    with reading(source) as items:
        before = [first(items) for _ in range(10)][-1]
        radio.overflow(0.3)
        gap, after = first(items, Missing), first(items)
    skipped = round((samples(source, after)[0] - samples(source, before)[-1]).real * (1 << 23)) % (1 << 20) - 1
    assert skipped >= 0.3 * 250e3
    assert gap.samples == pytest.approx(skipped, abs=0.05 * 250e3)


def test_an_overflow_during_a_retune_is_not_blind_time():
    class Overflowing(Receiver):
        tune = staticmethod(lambda centre_hz, _: Tuned(centre_hz, 100_000))
        receive = staticmethod(lambda _: Missing(next(gaps)))
        close = staticmethod(lambda: None)

    gaps, source = iter([60_000, 500_000]), open_source("rtl_tcp://127.0.0.1", TUNED)
    source.connect = lambda _: Overflowing()
    with reading(source) as items:
        assert [*itertools.islice(items, 3)] == [Settling(60_000), Settling(40_000), Missing(460_000)]


@pytest.mark.parametrize(("script", "cause"), [({}, "silent for 0.2 s"), ({"reports_unplugging": 1}, "STREAM_ERROR")])
def test_an_unplugged_radio_is_reopened_and_no_other_takes_its_place(plug_in, script, cause):
    radio, other = plug_in(**script), plug_in("b2")
    source = open_source("soapy:", TUNED)
    source.silence_s = 0.2
    with reading(source) as items:
        first(items)
        radio.unplug()
        assert cause in first(items, Outage).cause
        assert "not plugged in" in next(items).cause
        radio.plug_in()
        assert isinstance(next(items), Settling)
        assert (first(items).center_frequency_hz, first(items).gain_db) == (2437e6, 56)
    assert radio.calls.count(("closed", 0)) == 2
    assert not (other.folder / "calls").exists()


def test_only_the_tuning_that_clips_is_turned_down(plug_in):
    radio = plug_in()
    radio.air(2437e6, 4 * np.exp(2j * np.pi * np.arange(1000) / 100))
    source = open_source(radio.source, Overrides(sample_rate_hz=RATE_HZ))
    source.schedule = (Dwell(each, 0.04) for each in itertools.cycle([2437e6, 868e6])).__next__
    with reading(source) as items:
        last = {(chunk := first(items)).center_frequency_hz: chunk for _ in range(40)}
    assert [(each.gain_db, each.backoff_db) for each in last.values()] == [(40, 16), (56, 0)]
    assert np.abs(samples(source, last[2437e6])) * 10 ** (16 / 20) == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize(
    ("driver", "gain", "expected"),
    [("hackrf", "70", (0, 40, 30)), ("hackrf", "lna=16,AMP=14", (14, 16, 24)), ("uhd", 30, (0, 30, 0))],
)
def test_a_gain_that_the_user_gives_stays(plug_in, driver, gain, expected):
    radio = plug_in(driver=driver)
    radio.air(2437e6, [100] * 1000)
    with reading(open_source(radio.source, TUNED, gain)) as items:
        assert {first(items).gain_db for _ in range(5)} == {sum(expected)}
    assert tuple(dict(radio.calls)[name] for name in ("AMP", "LNA", "VGA")) == expected


@pytest.mark.parametrize(
    ("text", "overrides", "gain", "complaint"),
    [
        ("soapy:driver=hakrf", TUNED, None, r"no installed driver \(installed: hackrf, plutosdr, remote, uhd\)"),
        ("soapy:driver=hackrf,serial=zz", TUNED, None, "matches no radio.*use soapy:driver=hackrf,serial=a1"),
        ("soapy:remote=192.0.2.1", TUNED, None, "matches no radio"),
        ("soapy:antenna=TX", TUNED, None, "has no antenna TX. Use one of: RX1, RX2"),
        ("soapy:", replace(TUNED, channel=1), None, "has no receive channel 1"),
        ("soapy:", replace(TUNED, format="cu8"), None, "Leave --format out"),
        ("soapy:", TUNED, "IF=3", "no amplifier IF.*LNA, VGA, AMP"),
        ("soapy:", TUNED, "LNA=48", "LNA cannot be 48 dB. Give 0 to 40"),
        ("soapy:", TUNED, 110, "Give 0 to 102"),
        ("soapy:serial=busy", TUNED, None, r"cannot be opened \(in use \\x1b\[2J\ufffd\)"),
    ],
)
def test_a_wrong_setting_says_what_is_possible(plug_in, text, overrides, gain, complaint):
    plug_in()
    plug_in("busy", busy=1)
    with pytest.raises(InputError, match=complaint):
        open_source(text, overrides, gain)


def test_sources_take_a_radio_each_and_ask_no_driver_that_searches_the_network(plug_in):
    radios = [plug_in(), plug_in("b2", "uhd"), plug_in("c3", "remote"), plug_in("d4", "plutosdr")]
    with (
        closing(open_source("soapy:", TUNED)),
        closing(open_source("soapy:", TUNED)),
        pytest.raises(InputError, match="another source has"),
    ):
        open_source("soapy:driver=uhd", TUNED)
    assert [(each.folder / "calls").exists() for each in radios] == [True, True, False, False]
    assert set((radios[0].folder.parent / "asked").read_text().splitlines()) == {"hackrf", "uhd b200"}


@pytest.mark.parametrize(("driver", "warns"), [("plutosdr", True), ("hackrf", False)])
def test_a_driver_that_searches_the_network_is_not_opened_in_silence(plug_in, driver, warns):
    plug_in("d4", driver)
    with closing(open_source(f"soapy:driver={driver}", TUNED)) as source:
        assert any("may search the local network" in each for each in source.warnings) == warns
