"""What SigMF captures say of gaps, rates and centres, and files that end before their metadata does."""

import numpy as np
import pytest
from producers import flaw_kinds

from rfwarden.core.errors import InputError
from rfwarden.recordings import Overrides, open_recording


def captures(key, values):
    """One for each 25 samples. None leaves the key out."""
    return [{"core:sample_start": 25 * n} | ({} if value is None else {key: value}) for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("indices", "microseconds"),
    [
        ((0, 25, 50), [0, 25, 50, 100]),
        ((0, 1025, 1050), [0, 1025, 1050, 1100]),
        ((7000, 7025, 9000), [0, 25, 2000, 2050]),
        ((None, 1025, None), [0, 1025, 1050, 1100]),
    ],
)
def test_global_index_places_the_samples_in_time(pair, indices, microseconds):
    recording, samples = open_recording(pair(captures=captures("core:global_index", indices))), [0, 25, 50, 100]
    np.testing.assert_allclose([recording.time_at(each) * 1e6 for each in samples], microseconds)
    assert [recording.sample_at(each / 1e6) for each in microseconds] == samples
    assert recording.duration_s == 1e-4
    assert flaw_kinds(recording) == (["gaps"] if microseconds[-1] > 100 else [])
    assert recording.part(30, 100).span_s == pytest.approx(recording.span_s - recording.time_at(30))


@pytest.mark.parametrize(
    ("seconds", "span_s"),
    [
        (("00.000", "00.030", "00.045"), 0.1),
        (("00", "00", "01"), 0.1),
        (("00.500", "10.000", "10.025"), 9.575),
        (("00.000", "00.085", "00.170"), 0.22),
        (("09", "05", "never"), 0.1),
    ],
    ids=["jitter", "whole seconds", "pause", "small losses add up", "nonsense"],
)
def test_time_stamps_show_samples_that_are_missing(pair, seconds, span_s):
    stamps = captures("core:datetime", [f"2026-01-01T00:00:{each}Z" for each in seconds])
    recording = open_recording(pair(captures=stamps, sample_rate=1e3))
    assert recording.span_s == pytest.approx(span_s)
    assert flaw_kinds(recording) == (["gaps"] if span_s > 0.1 else [])


@pytest.mark.parametrize(
    ("key", "rates"),
    [
        ("sdrangel:sample_rate", (1e6, 2e6)),
        ("sdrangel:sample_rate", (None, 2e6)),
        ("core:sample_rate", (1e6, 2e6)),
        ("acme:sampleRateHz", ("1e6", "2 MHz")),
        ("uhd:rx_rate", (1e6, 2e6)),
        ("acme:adc_samp_rate", (8e6, 4e6)),
    ],
)
def test_a_rate_that_changes_is_refused_unless_one_is_chosen(pair, key, rates):
    path = pair(captures=captures(key, rates))
    with pytest.raises(InputError, match=r"changes its sample rate between captures \(\d MHz, \d MHz\)"):
        open_recording(path)
    assert flaw_kinds(open_recording(path, Overrides(sample_rate_hz=2e6))) == ["rate"]


@pytest.mark.parametrize(
    ("key", "rates", "rate_hz"),
    [
        ("sdrangel:sample_rate", (1e6, None), 1e6),
        ("sdrangel:sample_rate", (2e6, 2e6), 2e6),
        ("acme:adc_sample_rate", (1e8, 1e8), 1e6),
        ("acme:symbol_rate", (1200, 9600), 1e6),
    ],
)
def test_a_steady_rate_in_the_captures(pair, key, rates, rate_hz):
    recording = open_recording(pair(captures=captures(key, rates)))
    assert (recording.sample_rate_hz, flaw_kinds(recording)) == (rate_hz, [] if rate_hz == 1e6 else ["rate"])


def test_centres_that_wrapped_at_32_bits(pair):
    recording = open_recording(pair(captures=captures("core:frequency", (5.8e9 - 2**32, 2.44e9 - 2**32, 1.5e9))))
    assert [each.center_frequency_hz for each in recording.segments] == [5.8e9, 2.44e9, 1.5e9]
    assert (flaw_kinds(recording), recording.conflicts) == (["centre"], ())


@pytest.mark.parametrize(
    "change",
    [
        {"data": bytes(401)},
        {"annotations": [{"core:sample_start": 100, "core:sample_count": 1}]},
        {"annotations": [{"core:sample_start": 90, "core:sample_count": 20}]},
        {"captures": [{"core:sample_start": 0}, {"core:sample_start": 101, "core:header_bytes": 16}]},
    ],
)
def test_a_cut_off_pair_is_read_with_one_warning(pair, caplog, change):
    recording = open_recording(pair(**change))
    assert (recording.samples, flaw_kinds(recording)) == (100, ["cut off"])
    assert caplog.messages == [f"{recording.path}: {recording.flaws[0].message}"]
    assert all(each.start_sample + each.sample_count <= 100 for each in recording.annotations)
