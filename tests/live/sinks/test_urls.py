import math
import socket
from pathlib import Path

import pytest
import urllib3  # noqa: F401 (its import opens a socket, to see whether the machine has IPv6)

from rfwarden.core.errors import InputError
from rfwarden.live.sinks import open_sink, relocate_sink


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("it used the network"))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("mqtt://ann:hunter@2@localhost", "mqtt://localhost:1883/rfwarden"),
        ("MQTTS://[::1]/site/n%C3%B6rd/", "mqtts://[::1]:8883/site/nörd"),
        ("cot+udp://localhost", "cot+udp://localhost:6969"),
        ("cot+tls://localhost:9", "cot+tls://localhost:9"),
    ],
)
def test_names(url, name):
    assert open_sink(url, (0, 0)).name == name


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mqt://ann:hunter@localhost", "not an address that rfwarden or Apprise"),
        ("ann:hunter@localhost", "neither a file"),
        ("mqtt//ann:hunter@localhost", "neither a file"),
        ("cot+tls//localhost?key_password=hunter", "neither a file"),
        ("cot+tcp://localhost?mode=hunter", "mode=direct"),
        ("cot+udp://localhost?drone_type=drone", "no CoT type"),
        ("mqtt:/ann:hunter@localhost", "no valid host"),
        ("mqtt://ann:hunter", "no valid host"),
        ("mqtt://ann:hunter@local..host", "no valid host"),
        ("mqtt://ann:hunter@localhost:0", "no valid host"),
        ("mqtt://ann:12/hunter@localhost", "an @ after"),
        ("mqtt://ann:hunter#@localhost", "has a #"),
        ("mqtt://:hunter@localhost", "no user"),
        ("mqtt://ann:hunter@localhost/a/+", "prefix"),
        ("mqtt://localhost?password=hunter", "parameter"),
        ("mqtts://localhost?ca=/dev/null", "CA certificate"),
        ("cot+tls://localhost?cert=/dev/null", "with its key"),
        ("cot+tls://localhost?key=a", "no certificate"),
        ("cot+tls://localhost?name=.a", "server name"),
        ("cot+tcp://ann:hunter@localhost", "no user"),
        ("tgram:/1:hunter/2", "neither a file"),
        ("https//localhost/hunter", "neither a file"),
        ("notify:hunter", "neither a file"),
        ("tgram://hunter", "not an address"),
        ("ntfy://localhost/hunter/another", "has 2 recipients"),
        ("https:/localhost/hunter", "no valid host"),
        ("https://ann:12/hunter@localhost/", "an @ after its port"),
        ("https://ann:12#hunter@localhost/", "an @ after its port"),
        ("https://localhost/hunter two", "a space"),
        ("https://localhost/#hunter", "parameter"),
        ("https://localhost/#token=hunter%0A", "cannot be sent"),
        ("https://ann@localhost/#token=hunter", "both a user and a token"),
        ("env:ntfy://localhost/hunter", "does not name"),
        ("env:RFWARDEN_NOT_SET", "is not set"),
        ("env:PATH", "does not hold a URL"),
        ("file:", "not the name of a file"),
        (".", "not the name of a file"),
        ("no/such/folder/alerts", "does not exist"),
    ],
)
def test_refusals_keep_the_password_to_themselves(url, cause):
    with pytest.raises(InputError, match=cause) as caught:
        open_sink(url, (0, 0))
    assert "hunter" not in f"{caught.value} {caught.value.__context__}"


@pytest.mark.parametrize(
    "form",
    [
        "https://ann:{}@localhost/{}",
        "https://ann:{}@localhost/?key={}",
        "ntfy://ann:{}@localhost/{}",
        "mailto://ann:{}@example.org?to={}@example.org",
    ],
)
def test_a_name_tells_addresses_apart_and_outlasts_a_new_password(form, monkeypatch):
    monkeypatch.setenv("PHONE", f" {form.format('hunter', 'hunter')}\r")
    name = open_sink("env:PHONE", None).name
    assert "hunter" not in name
    assert (
        open_sink(form.format("new", "hunter"), None).name == name != open_sink(form.format("hunter", "b"), None).name
    )


def test_only_the_sinks_own_parameters_name_files():
    urls = ["https://localhost/?key=a#ca=b", "json://localhost/?key=a", "env:PHONE"]
    assert [relocate_sink(url, lambda name: Path("/etc", name)) for url in urls] == [
        "https://localhost/?key=a#ca=/etc/b",
        *urls[1:],
    ]


@pytest.mark.parametrize("position", [None, (91, 0), (0, -181), (math.nan, 0)])
def test_a_marker_needs_a_position(position):
    with pytest.raises(InputError, match="--position"):
        open_sink("cot+udp://localhost", position)
