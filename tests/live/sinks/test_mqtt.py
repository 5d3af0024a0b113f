import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sink_fakes import PATIENCE_S, alert, status, until

from rfwarden.live.events import report_fields
from rfwarden.live.sinks import Dispatcher, open_sink
from rfwarden.live.sinks.sink import RefusedError


def test_names_stay_one_level(broker):
    sent = [alert("a", sensor="tør 1/+", label="#5%\0\udce9"), alert("b", label=None)]
    with closing(open_sink(f"{broker.url}/rfwarden/north", None)) as sink:
        for one in sent:
            sink.deliver(one, False)
    assert [(message.topic, message.qos, json.loads(message.payload)) for message in broker.read()] == [
        ("rfwarden/north/tør 1%2F%2B/%235%25%00%ED%B3%A9", 1, report_fields(sent[0])),
        ("rfwarden/north/roof/unknown", 1, report_fields(sent[1])),
    ]


def test_an_alert_keeps_its_topic_and_its_updates_have_their_own(broker):
    with closing(open_sink(broker.url, None)) as sink:
        for one in (alert("a", label=None), alert("a", "updated"), alert("a", "left")):
            sink.deliver(one, False)
    assert [each.topic.removeprefix("rfwarden/roof/") for each in broker.read()] == [
        "unknown",
        "unknown/updated",
        "unknown",
    ]


def test_alerts_outlast_a_stopped_broker(broker, tmp_path):
    notices, early = [], []
    with Dispatcher(
        [open_sink(broker.url, None)], tmp_path / "home", "roof", notices.append, patience_s=PATIENCE_S
    ) as sender:
        sender.send(alert("a"))
        until(lambda: early.extend(broker.read()) or early)
        broker.stop()
        sender.send(alert("b"))
        sender.send(alert("c"))
        until(lambda: notices)
        broker.start()
        until(lambda: len(notices) == 2)
    assert [json.loads(message.payload)["id"] for message in early + broker.read()] == ["a", "b", "c"]
    assert [notice.trouble for notice in notices] == [True, False]
    assert "hunter" not in f"{notices} {(tmp_path / 'home/journal/journal.sqlite').read_bytes()}"


def test_tls_with_the_password_from_the_environment(broker, monkeypatch):
    monkeypatch.setenv("RFWARDEN_MQTT_PASSWORD", "hunter/2")
    url = f"mqtts://ann@127.0.0.1:{broker.tls_port}"
    with closing(open_sink(url, None)) as sink, pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        sink.deliver(alert("a"), False)
    with closing(open_sink(f"{url}?ca={broker.pem}&name=x", None)) as sink, pytest.raises(OSError, match="mismatch"):
        sink.deliver(alert("a"), False)
    with closing(open_sink(f"{url}?ca={broker.pem}", None)) as sink:
        sink.deliver(alert("b"), False)
    assert [json.loads(message.payload)["id"] for message in broker.read()] == ["b"]


def test_a_refusal_is_no_delivery(broker):
    for url, error in ((broker.url.replace("hunter", "x"), OSError), (f"{broker.url}/forbidden", RefusedError)):
        with closing(open_sink(url, None, "roof")) as sink, pytest.raises(error, match="Not authorized"):
            sink.deliver(alert("a"), False)


def test_an_alert_that_the_broker_refuses_blocks_no_other(broker, tmp_path):
    for first in (alert("a", "left", label="banned"), alert("b", "left")):
        sinks = [open_sink(broker.url, None, "roof")]
        with Dispatcher(sinks, tmp_path, "roof", lambda _: None, patience_s=PATIENCE_S) as sender:
            sender.send(first)
            sender.send(alert(first.id * 2, "left"))
    assert [json.loads(message.payload)["id"] for message in broker.read() if "health" not in message.topic] == [
        "aa",
        "b",
        "bb",
    ]


def test_the_status_is_retained_and_no_label_can_take_its_topic(broker):
    with closing(open_sink(broker.url, None, "roof")) as sink:
        sink.deliver(status("a", "trouble", "blind", kind="jamming"), False)
        sink.deliver(alert("b", label="health/status"), False)
        sink.deliver(status("c", state="stopped"), False)
    assert [(message.topic, message.retain) for message in broker.read()][:4] == [
        ("rfwarden/roof/health/trouble", False),
        ("rfwarden/roof/health%2Fstatus", False),
        ("rfwarden/roof/health/status", False),
        ("rfwarden/roof/health/status", True),
    ]
    assert broker.states() == ["stopped"]


def test_a_lost_connection_leaves_the_will_and_the_next_restores_the_status(broker):
    with closing(open_sink(broker.url, None, "roof")) as sink:
        sink.deliver(status("a"), False)
        sink.close()
        until(lambda: broker.states() == ["offline"])
        sink.keep_alive()
        assert broker.states() == ["watching"]


def test_a_broker_that_hangs_up_at_one_topic_has_refused_it():
    def serve():
        for _ in range(3):
            with server.accept()[0] as connection:
                connection.recv(1024)
                connection.sendall(bytes([0x20, 3, 0, 0, 0]))
                connection.recv(1024)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(PATIENCE_S)
        pool.submit(serve)
        sink = open_sink(f"mqtt://127.0.0.1:{server.getsockname()[1]}", None)
        for error in (ConnectionError, ConnectionError, RefusedError):
            with closing(sink), pytest.raises(error):
                sink.deliver(alert("a"), False)


@pytest.mark.parametrize("refusal", [bytes([0x20, 2, 0, 1]), b""], ids=["refuses 5", "just closes"])
def test_an_old_broker_is_spoken_to_in_its_version_and_must_acknowledge(refusal):
    def serve():
        versions = []
        for answer in (refusal, bytes([0x20, 2, 0, 0])) * 2:
            with server.accept()[0] as connection:
                versions.append(connection.recv(1024)[8])
                connection.sendall(answer)
                packet = answer and connection.recv(1024)
        return versions, packet[0]

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(PATIENCE_S)
        served = pool.submit(serve)
        sink = open_sink(f"mqtt://127.0.0.1:{server.getsockname()[1]}", None)
        for _ in range(2):  # a broker that closed because it was restarting must be offered 5 again
            with closing(sink), pytest.raises(ConnectionError, match="lost"):
                sink.deliver(alert("a"), False)
        assert served.result() == ([5, 4, 5, 4], 0x32)  # PUBLISH at QoS 1
