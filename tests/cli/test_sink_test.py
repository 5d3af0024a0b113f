import json
from contextlib import closing
from pathlib import Path

from sink_fakes import WebServer, free_port


def test_each_sink_of_a_file_is_tried_and_a_failure_is_told(rfwarden, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    sinks = [f"http://127.0.0.1:{free_port()}/hunter", "env:PHONE", "alerts.jsonl"]
    Path("sensor.toml").write_text(f'name = "roof"\nsinks = {json.dumps(sinks)}')
    with closing(WebServer()) as web:
        monkeypatch.setenv("PHONE", f"ntfy://127.0.0.1:{web.port}/hunter")
        outcome = rfwarden("test-sink", "--config", "sensor.toml")
    assert outcome.status == 1
    assert [line.partition(" was ")[2] for line in outcome.out.splitlines()] == [
        "not sent (Connection refused).",
        "sent.",
        "sent.",
    ]
    assert "hunter" not in outcome.out + outcome.err
    assert [each.body["title"] for each in web.posts] == ["Test from sensor roof"]
    assert [json.loads(line)["state"] for line in Path("alerts.jsonl").read_text().splitlines()] == ["test"] * 2
    rfwarden("test-sink").assert_refused("test-sink", "no sink was given", "--config")
