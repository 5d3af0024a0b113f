import pytest

from rfwarden.core.text import host_and_port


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
