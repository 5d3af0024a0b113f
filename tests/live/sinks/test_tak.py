import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import pytest
from sink_fakes import PATIENCE_S, alert, certificate, status

from rfwarden.identity import Concern, Identity, Source
from rfwarden.live.sinks import open_sink
from rfwarden.live.sinks.sink import parse_address
from rfwarden.live.sinks.tak import TakSink

POSITION = (48.2, -0.00001)


@pytest.fixture
def udp():
    """A sink, its clock, and a function that returns the events sent since it was last called."""
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(PATIENCE_S)
        now = [1_800_000_000.0]

        def events():
            receiver.sendto(b"end", receiver.getsockname())
            return [fromstring(data) for data in iter(lambda: receiver.recv(1 << 16), b"end")]

        address = parse_address("cot+udp://127.0.0.1", receiver.getsockname()[1], ())
        yield TakSink(address, POSITION, lambda: now[0]), now, events


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        yield listener


def read_event(connection):
    connection.settimeout(PATIENCE_S)
    data = b""
    while not data.endswith(b"</event>"):
        data += connection.recv(1) or pytest.fail("the connection ended")
    return fromstring(data)


def test_a_marker_is_at_the_sensor_and_its_label_stays_text(udp):
    sink, _, events = udp
    sink.deliver(alert("a", label='<script>&"雷\0', sensor="tør"), False)
    (event,) = events()
    assert event.attrib == {
        **{"version": "2.0", "uid": "rfwarden-a", "type": "a-u-A", "how": "m-g"},
        **{"time": "2027-01-15T08:00:00.000Z", "start": "2027-01-15T08:00:00.000Z"},
        "stale": "2027-01-15T08:01:00.000Z",
    }
    unknown = dict.fromkeys(("hae", "ce", "le"), "9999999.0")
    assert event.find("point").attrib == {"lat": "48.2000000", "lon": "-0.0000100", **unknown}
    assert event.find("detail/contact").get("callsign") == '<script>&"雷\\x00 drone near tør'


def places(events):
    return {each.get("uid"): tuple(float(each.find("point").get(key)) for key in ("lat", "lon")) for each in events}


def test_a_drone_and_its_operator_are_marked_where_they_are_reported_until_the_alert_ends(udp):
    sink, now, events = udp
    first = Identity(Source.DRONEID, "<b>&\0", None, 48.21, 0.0, 30.0, 48.2, 0.002)
    sink.deliver(alert("a", identity=first), False)
    assert places(sent := events()) == {"rfwarden-a": (48.21, 0.0), "rfwarden-a-operator": (48.2, 0.002)}
    assert sent[0].find("detail/contact").get("callsign") == "elrs drone <b>&\\x00"
    assert "1112 m from the sensor on bearing 000" in sent[0].findtext("detail/remarks")
    moved = replace(first, latitude=48.22)
    sink.deliver(alert("a", "updated", identity=moved), False)
    now[0] += 20
    sink.keep_alive()
    assert places(events()[2:]) == {"rfwarden-a": (48.22, 0.0), "rfwarden-a-operator": (48.2, 0.002)}
    sink.deliver(alert("a", "left", identity=moved), False)
    now[0] += 20
    sink.keep_alive()
    assert [each.find("detail/link").get("uid") for each in events()] == ["rfwarden-a", "rfwarden-a-operator"]


def test_an_impossible_position_leaves_the_marker_at_the_sensor(udp):
    sink, _, events = udp
    far = Identity(Source.DRONEID, "A", None, 10.0, 10.0, None, 10.0, 10.0)
    sink.deliver(alert("a", identity=far, concern=Concern.TOO_FAR), False)
    assert places(sent := events()) == {"rfwarden-a": POSITION}
    assert "impossibly far" in sent[0].findtext("detail/remarks")


def test_a_marker_is_refreshed_until_its_emitter_leaves(udp):
    sink, now, events = udp
    sink.deliver(alert("a"), False)
    for _ in range(30):
        now[0] += 1
        sink.keep_alive()
    assert [event.get("stale")[14:19] for event in events()] == ["01:00", "01:15", "01:30"]
    sink.deliver(alert("a", "left"), False)
    now[0] += 100
    sink.keep_alive()
    (event,) = events()
    assert (event.get("type"), event.find("detail/link").get("uid")) == ("t-x-d-d", "rfwarden-a")
    assert event.find("detail/__forcedelete") is not None


def test_a_marker_from_an_earlier_run_keeps_its_time_and_is_not_refreshed(udp):
    sink, now, events = udp
    sink.deliver(alert("a", label=None, drone=False), True)
    now[0] += 100
    sink.keep_alive()
    assert [(event.get("type"), event.get("time")) for event in events()] == [("a-u-G", "2023-11-14T22:13:20.250Z")]


def test_the_sensors_marker_shows_its_trouble_and_goes_stale_without_heartbeats(udp):
    sink, now, events = udp
    sink.deliver(status("old", "trouble", "offline"), True)
    sink.deliver(status("a", time=now[0]), False)
    sink.deliver(status("b", "trouble", "blind", now[0] + 1, troubles=("jamming",)), False)
    now[0] += 1000
    sink.keep_alive()
    shown = [(each.get("uid"), each.find("detail/contact").get("callsign"), each.get("stale")) for each in events()]
    assert shown == [
        ("rfwarden-sensor-roof", "roof", "2027-01-15T08:01:30.000Z"),
        *[("rfwarden-sensor-roof", "roof: blind, jamming", "2027-01-15T08:01:31.000Z")] * 2,
    ]


def test_a_closed_connection_takes_no_alert_and_the_next_gets_the_markers(server):
    with closing(open_sink(f"cot+tcp://127.0.0.1:{server.getsockname()[1]}", POSITION)) as sink:
        sink.deliver(alert("a"), False)
        with server.accept()[0] as connection:
            assert read_event(connection).get("uid") == "rfwarden-a"
        with pytest.raises(ConnectionError):
            sink.deliver(alert("b"), False)
        sink.close()
        sink.keep_alive()
        with server.accept()[0] as connection:
            assert read_event(connection).get("uid") == "rfwarden-a"


@pytest.mark.parametrize("query", ["", "&mode=direct"])
def test_atak_gets_one_whole_event_from_each_connection_when_it_closes(server, query, monkeypatch):
    port = server.getsockname()[1]
    if not query:
        monkeypatch.setattr("rfwarden.live.sinks.tak._DIRECT_PORT", port)
    with closing(open_sink(f"cot+tcp://127.0.0.1:{port}?drone_type=a-u-A-M-H-Q{query}", POSITION)) as sink:
        sink.deliver(alert("a"), False)
        sink.deliver(alert("a", "left"), False)
        for kind in ("a-u-A-M-H-Q", "t-x-d-d"):
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                connection.settimeout(PATIENCE_S)
                assert fromstring(stream.read()).get("type") == kind


@pytest.mark.parametrize(("ca", "name", "works"), [("tak", "tak", True), ("us", "tak", False), ("tak", "x", False)])
def test_tls_shows_our_certificate_and_checks_the_servers(server, tmp_path, ca, name, works):
    ours = certificate(tmp_path, "us")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ours)
    context.load_cert_chain(certificate(tmp_path, "tak"))
    context.verify_mode = ssl.CERT_REQUIRED

    def serve():
        with context.wrap_socket(server.accept()[0], server_side=True) as connection:
            return read_event(connection).get("uid"), connection.getpeercert()["subject"]

    url = f"cot+tls://127.0.0.1:{server.getsockname()[1]}?ca={tmp_path / ca}.pem&cert={ours}&name={name}"
    with ThreadPoolExecutor() as pool, closing(open_sink(url, POSITION)) as sink:
        served = pool.submit(serve)
        if works:
            sink.deliver(alert("a"), False)
            assert served.result() == ("rfwarden-a", ((("commonName", "us"),),))
        else:
            with pytest.raises(ssl.SSLCertVerificationError):
                sink.deliver(alert("a"), False)
