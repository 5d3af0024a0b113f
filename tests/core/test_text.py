import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rfwarden.core.text import format_hertz, format_seconds, host_and_port, parse_hertz


@pytest.mark.parametrize("text", ["20e6", "20M", "20MHz", "20mhz", " 20 MHz ", "20MS/s", "20Msps", ".02G", "2e4k"])
def test_spellings_of_one_frequency(text):
    assert parse_hertz(text) == 20e6


@pytest.mark.parametrize(("text", "value"), [("2.4 GHz", 2.4e9), ("250ksps", 250e3), ("1.001k", 1001), ("-5K", -5e3)])
def test_decimals_are_exact(text, value):
    assert parse_hertz(text) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [("2,4G", "comma"), ("1,000", "comma"), ("1e999", "too large")]
    + [(text, "not a frequency") for text in ("", "M", "nan", "inf", "20ms", "20 MB", "433_92M", "1.2.3")],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_hertz(text)


def test_formats():
    frequencies = {0: "0 Hz", -2.5e6: "-2.5 MHz", 433.92e6: "433.92 MHz", 2.4575e9: "2.4575 GHz", 999_999.99: "1 MHz"}
    durations = {0: "0 s", 643.6e-6: "643.6 us", 0.01: "10 ms", 0.99999: "1 s", 3600: "3600 s"}
    assert {value: format_hertz(value) for value in frequencies} == frequencies
    assert {value: format_seconds(value) for value in durations} == durations


@settings(derandomize=True, database=None)
@given(st.floats(-1e12, 1e12))
def test_what_is_printed_can_be_typed(value):
    assert parse_hertz(format_hertz(value)) == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sensor-1.Example:8443", ("sensor-1.example", 8443)),
        ("192.0.2.7:65535", ("192.0.2.7", 65535)),
        ("[2001:db8::7]:1", ("2001:db8::7", 1)),
        ("[::1]", ("::1", 1234)),
        ("radio", ("radio", 1234)),
    ],
)
def test_an_address_gives_its_host_and_port(text, expected):
    assert host_and_port(text, 1234) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", ":80", "host", "host:", "host:0", "host:65536", "host:-1", "host:8_0", "host:\u0668\u0660"),
        *("::1:80", "[::1:80", "[host]:80", "x[::1]:80", "[::1]x:80"),
        *("a b:80", "a\tb:80", "a..b:80", "me@host:80", "host:80/path", "host:80?a", "host:80#a", "\udcff:80"),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError):
        host_and_port(text)


def test_a_listener_may_ask_for_any_port():
    assert host_and_port("localhost:0", lowest_port=0) == ("localhost", 0)
