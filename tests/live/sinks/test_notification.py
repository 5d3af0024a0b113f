import logging
import re
import time
from dataclasses import replace

import pytest
import requests
from sink_fakes import PATIENCE_S, alert, status, until

from rfwarden.identity import Concern, Identity, Source
from rfwarden.live.sinks import Dispatcher, open_sink, send_test
from rfwarden.live.sinks.messages import compose, inert
from rfwarden.live.sinks.notification import NotificationSink
from rfwarden.live.sinks.sink import RefusedError

NOW = alert("a").time
HOSTILE = (
    "@everyone <!channel> <b>x</b> [a](http://b.example) *c* _d_ `e` :skull: 10.0.0.1 /start #f &lt;\r\nX-Click: g"
)


@pytest.fixture(autouse=True)
def tokyo(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def unknown(id, event="appeared"):
    return replace(alert(id, event, label=None, drone=False), reason="silent" if event == "left" else None)


def offered(sink, waiting):
    """Send what the sink lets go, and say whether that was anything."""
    if chosen := list(sink.select(waiting)):
        sink.deliver_all(chosen)
        waiting.clear()
    return bool(chosen)


def test_a_drone_reads_in_plain_words_and_local_time():
    message = compose([replace(alert("a", description="ExpressLRS remote control"), position=(51.47, -0.45))], NOW)
    assert message.title == "Drone near roof"
    assert message.body.splitlines() == [
        "ExpressLRS remote control (elrs), first heard at 07:13:20.",
        "Signal: 17 dB above the noise, at 2.41 GHz to 2.42 GHz.",
        "The sensor is at 51.47000, -0.45000.",
    ]


def test_an_identity_is_told_as_a_claim_and_once():
    serial = Identity(Source.DRONEID, "@here")
    whole = Identity(Source.DRONEID, "@here", "<b>Mini", 0.01, 0.01, 80.2, -0.001, 0.0)
    updates = [
        alert("a", "updated", identity=each) for each in (None, serial, serial, whole, replace(whole, latitude=1))
    ]
    sink = open_sink("ntfy://127.0.0.1/topic", None)
    assert [sink.wants(each) for each in (alert("a"), *updates)] == [True, False, True, False, True, False]
    told = replace(
        alert("a", "updated", identity=whole, concern=Concern.TOO_FAST), position=(0, 0), reason="identified"
    )
    first, _, *claims, _ = compose([told], NOW).body.splitlines()
    assert first == "elrs, serial (at)here, identified at 07:13:20."
    assert claims == [
        "It says that its model is \u2039b\u203aMini.",
        "It says that it is at 0.01000, 0.01000 (1.6 km north-east of the sensor), 80 m up.",
        "It says that its operator is at -0.00100, 0.00000 (110 m south of the sensor).",
        "Note: position moves impossibly fast.",
    ]


def test_late_news_has_its_date_and_only_silence_means_gone():
    gone, stopped = (replace(alert("a", "left"), time=NOW + 60, reason=each) for each in ("silent", "sensor stopped"))
    message = compose([alert("a"), gone], NOW + 86_400)
    assert message.title == "Drone no longer heard at roof"
    assert message.body.startswith("elrs, heard from 07:13:20 on 15 Nov, gone by 07:14:20 on 15 Nov.")
    assert "because the sensor stopped. It may still be there." in compose([stopped], NOW).body


def test_the_end_of_one_drone_is_no_all_clear_while_another_is_there(monkeypatch):
    sink, titles = open_sink("ntfy://127.0.0.1/topic", None), []
    monkeypatch.setattr(sink._service, "notify", lambda title, **_: not titles.append(title))
    assert sink.wants(alert("a")) and sink.wants(alert("b")) and sink.wants(unknown("c"))
    for left in (replace(alert(each, "left"), reason="silent") for each in "ab"):
        sink.wants(left)
        sink.deliver_all([left])
    assert titles == ["1 drone alert still open at roof", "Drone no longer heard at roof"]


def test_a_stop_is_one_message_with_the_alerts_that_it_closes():
    sink, closed = open_sink("ntfy://127.0.0.1/topic", None), replace(alert("a", "left"), reason="sensor stopped")
    stop = status("s", state="stopped", message="Stopped.")
    assert not sink.select([closed]) and sink.select([closed, stop]) == [closed, stop]


def test_a_long_summary_is_short_and_counts_every_event():
    reports = [alert(number, label=f"kind {number % 50}", drone=False) for number in range(500)]
    message = compose([alert("drone"), *reports], NOW)
    assert message.title == "Drone near roof"
    assert len(message.body) <= 1024
    told = [1 + int(each) for each in re.findall(r"\((\d+) more like it", message.body)]
    assert sum(told) + int(re.search(r"\n(\d+) more in", message.body)[1]) == 500


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_text_from_elsewhere_stays_text(web, form):
    sink = open_sink(f"json://127.0.0.1:{web.port}/?format={form}&emojis=yes", None)
    sink._service.request_rate_per_sec = 0
    parts = HOSTILE.split(" ")
    for text in (" ".join(parts[:4]), " ".join(parts[4:])):
        trouble = status("t", "trouble", sensor=text, kind="site", message=text)
        sink.deliver_all([alert("a", sensor=text, label=text, description=text), trouble])
    for post in web.posts:
        sent = f"{post.body['title']} {post.body['message']}".replace("<br/>", "").replace("&nbsp;", " ")
        assert not re.search(r"[@<>*`#\[\r💀]|://|b\\?\.example|_d|:skull|10\\?\.0\\?\.0|/start|&lt", sent)
        assert "\n" not in post.body["title"]
    assert "everyone" in web.posts[0].body["message"]


@pytest.mark.parametrize(
    ("url", "answer"),
    [
        ("tgram://123456789:abcdefg_hijklmnop/12345", b"{}"),
        ("notify:https://hooks.slack.com/services/T000/B000/abc", b"ok"),
        (f"discord://1234567890/{'t' * 64}", b"{}"),
    ],
)
def test_chat_services_get_the_message_and_no_link(url, answer, monkeypatch):
    sent, response = [], requests.Response()
    response.status_code, response._content = 200, answer
    monkeypatch.setattr(requests.Session, "request", lambda *_, data, **__: sent.append(data) or response)
    open_sink(url, None).deliver(alert("a", label="<!here> @everyone"), False)
    (payload,) = sent
    assert "Drone near roof" in payload and "first heard at" in payload
    assert not re.search("<!|@|http", payload)


@pytest.mark.parametrize("text", ["Wi-Fi 2.4 GHz, channel R7/F8", "my_drone (Zoë's), 雷", "Lost at 22:13. Q & A: no"])
def test_ordinary_text_is_unchanged(text):
    assert inert(text) == text


def test_messages_outlast_an_outage_and_a_restart_and_secrets_stay_out(web, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url, notices = f"ntfy://ann:hunter1@127.0.0.1:{web.port}/hunter2?optional=yes", []

    def run():
        sinks = [open_sink(url, None, "roof", tmp_path / "sinks")]
        return Dispatcher(sinks, tmp_path, "roof", notices.append, patience_s=PATIENCE_S)

    web.close()
    with run() as running:
        running.send(alert("a"))
        running.send(replace(alert("a", "left"), reason="silent"))
    web.status = 503
    web.start()
    with run() as running:
        until(lambda: web.tries >= 2)
        web.status = 200
        until(lambda: web.posts)
        running.send(status("routine"))
        running.send(alert("b", label="frsky"))
        until(lambda: len(web.posts) == 2)
        running.send(alert("b", "updated", label="frsky"))
    assert [each.body["title"] for each in web.posts] == ["Drone no longer heard at roof", "Drone near roof"]
    assert "Also" not in web.posts[1].body["message"]
    assert "github" not in str([(dict(each.headers), each.body) for each in web.posts])
    said = " ".join(each.message for each in notices)
    assert all(each in said for each in ("no connection", "503 Service Unavailable", "is back"))
    stored = b"".join(bytes(path) + path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter" not in said + caplog.text + str(stored)


@pytest.mark.parametrize(("code", "error"), [(302, OSError), (401, OSError), (400, RefusedError)])
def test_only_success_counts_as_delivery(web, code, error):
    web.status = code
    with pytest.raises(error, match=str(code)):
        open_sink(f"ntfy://127.0.0.1:{web.port}/topic", None).deliver(alert("a"), False)


def test_chatter_is_held_ever_longer_and_a_first_drone_never(web):
    now, waiting, sent_at = [NOW], [], []
    sink = NotificationSink(f"ntfy://127.0.0.1:{web.port}/topic", clock=lambda: now[0])
    for step in range(200):
        now[0] = NOW + 10 * step
        waiting.append(unknown(step))
        sent_at += [10 * step] * offered(sink, waiting)
    assert sent_at == [0, 30, 90, 210, 450, 930, 1830]
    waiting.append(alert("drone"))
    assert offered(sink, waiting)
    assert web.posts[-1].body["title"] == "Drone near roof"
    assert "Unknown transmitter near roof: A signal, first heard at 07:13:20. (15 more" in web.posts[-1].body["message"]
    assert not offered(sink, [alert("again")])
    assert offered(sink, [alert("another", label="frsky")])


def test_a_sensor_that_keeps_restarting_does_not_ring_all_night(web, tmp_path):
    now = [NOW]
    for run in range(64):
        now[0] = NOW + 15 * run
        sink = NotificationSink(f"ntfy://127.0.0.1:{web.port}/topic", tmp_path, lambda: now[0])
        offered(sink, [status("a", message="Started.")])
        offered(sink, [status("b", state="stopped", message="Stopped.")])
        assert web.posts[-1].body["title"] == "Sensor roof has stopped"
    assert len(web.posts) == 12


def test_a_test_is_one_message(web):
    assert send_test(open_sink(f"notify:json://127.0.0.1:{web.port}", None), "roof") is None
    assert [each.body["title"] for each in web.posts] == ["Test from sensor roof"]
