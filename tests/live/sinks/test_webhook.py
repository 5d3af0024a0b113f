import json
import logging
from contextlib import closing
from dataclasses import replace

import pytest
from sink_fakes import PATIENCE_S, WebServer, alert, certificate, status, until

from rfwarden.live.events import report_fields
from rfwarden.live.journal import read_journal
from rfwarden.live.sinks import Dispatcher, open_sink, send_test
from rfwarden.live.sinks.sink import RefusedError
from rfwarden.live.sinks.webhook import WebhookSink


def test_events_outlast_an_outage_and_a_restart_and_secrets_stay_out(web, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url, notices = f"http://127.0.0.1:{web.port}/hunter1?key=hunter2#token=hunter3", []

    def run():
        sinks = [open_sink(url, None)]
        return Dispatcher(sinks, tmp_path, "roof", notices.append, position=(51.5, -0.1), patience_s=PATIENCE_S)

    web.close()
    with run() as running:
        running.send(alert("a"))
        running.send(alert("a", "updated"))
        running.send(alert("a", "left"))
    web.status = 503
    web.start()
    with run() as running:
        until(lambda: web.tries >= 2)
        web.status = 200
        until(lambda: len(web.posts) == 2)
    with run():
        pass
    sent = [replace(alert("a", event), position=(51.5, -0.1)) for event in ("appeared", "left")]
    assert [each.body for each in web.posts] == [report_fields(each) for each in sent]
    assert (web.posts[0].body["sensor_latitude"], web.posts[0].body["sensor_longitude"]) == (51.5, -0.1)
    assert (web.posts[0].path, web.posts[0].headers["Authorization"]) == ("/hunter1?key=hunter2", "Bearer hunter3")
    assert [json.loads(each)["event"] for each in read_journal(tmp_path)] == ["appeared", "updated", "left"]
    said = " ".join(each.message for each in notices)
    assert all(each in said for each in ("Connection refused", "503 Service Unavailable", "is back"))
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter" not in said + caplog.text + str(stored)


@pytest.mark.parametrize(("code", "error"), [(302, OSError), (401, OSError), (429, OSError), (400, RefusedError)])
def test_only_success_counts_as_delivery(web, code, error):
    web.status = code
    with pytest.raises(error, match=str(code)):
        open_sink(f"http://127.0.0.1:{web.port}", None).deliver(alert("a"), False)


def test_the_certificate_is_checked(web, tmp_path):
    with closing(WebServer(pem := certificate(tmp_path, "hook"))) as secure:
        url = f"https://ann:hunter%2F2@127.0.0.1:{secure.port}/"
        assert "certificate verify failed" in send_test(open_sink(url, None), "roof")
        assert send_test(open_sink(f"{url}#ca={pem}", None), "roof") is None
    assert [(each.body["event"], each.body["kind"]) for each in secure.posts] == [
        ("trouble", "test"),
        ("recovered", "test"),
    ]
    assert secure.posts[0].headers["Authorization"] == "Basic YW5uOmh1bnRlci8y"


def test_the_rate_is_limited_and_a_first_drone_passes(web):
    now = [0.0]
    sink = WebhookSink(f"http://127.0.0.1:{web.port}", lambda: now[0])
    waiting = [alert(number, label=None, drone=False) for number in range(70)]

    def sent():
        before = len(web.posts)
        while chosen := sink.select(waiting):
            sink.deliver_all(chosen)
            waiting.remove(*chosen)
        return [each.body["id"] for each in web.posts[before:]]

    assert len(sent()) == 60
    waiting += [alert("first"), alert("second"), status("end", state="stopped")]
    assert sent() == ["first", "end"]
    now[0] += 2
    assert sent() == ["second", "60"]
    now[0] += 60
    assert len(sent()) == 9
