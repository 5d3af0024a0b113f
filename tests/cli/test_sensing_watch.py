import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from remotes import on_air
from sink_fakes import until

from rfwarden.core.errors import InputError
from rfwarden.live.journal import read_journal
from rfwarden.live.sources.pipe import Pipe

TUNING = ["--format", "cf32", "--rate", "250k", "--center", "433.92M"]
METER = on_air(["meter"] * 32, 0)[0].tobytes()


@pytest.fixture
def start(tmp_path):
    started = []

    def run(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE):
        command = [sys.executable, "-m", "rfwarden", "watch", "-", *TUNING, "--home", tmp_path, *arguments]
        started.append(subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def air(tmp_path):
    (tmp_path / "air.cf32").write_bytes(METER)
    with (tmp_path / "air.cf32").open("rb") as file:
        yield file


def test_standard_input_gives_the_bursts_of_a_scan(start, air, rfwarden):
    process = start("--json", stdin=air)
    out, err = process.communicate(timeout=120)
    scanned = rfwarden("scan", "air.cf32", *TUNING, "--json").objects
    assert len(scanned) == 32
    assert [json.loads(line) for line in out.splitlines()] == [each | {"file": "-"} for each in scanned]
    assert process.returncode == 0
    assert err.decode().endswith("Watched 3.3 s, of which 0.00 s were blind. 32 bursts.\n")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_ends_it_after_a_leaving_alert(start):
    process = start()
    process.stdin.write(METER)
    process.stdin.flush()
    assert b"unknown emitter appeared" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 0
    assert b"unknown emitter alert closed (sensor stopped)" in process.stdout.read()
    assert process.stderr.read().splitlines()[-1].startswith(b"Watched 3.")


def test_a_source_that_fails_is_reported_once(rfwarden, air, monkeypatch):
    read = Pipe.read

    def failing(self, stop):
        yield from read(replace(self, descriptor=air.fileno()), stop)
        raise InputError(self.name, "ended, though a radio fed it", "Check the radio")

    monkeypatch.setattr(Pipe, "read", failing)
    outcome = rfwarden("watch", "-", *TUNING, "--home", "home")
    outcome.assert_refused("standard input", "a radio fed it", "Check the radio")
    assert outcome.err.count("a radio fed it") == 1
    assert "a radio fed it" in rfwarden("history", "--home", "home").out


def test_a_closed_pipe_ends_it_cleanly(start, air):
    process = start("--json", stdin=air)
    process.stdout.close()
    assert process.wait(120) == 0
    err = process.stderr.read()
    assert err.splitlines()[-1].startswith(b"Watched") and b"Error" not in err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_reported_and_the_sinks_go_on(start, air, tmp_path):
    with Path("/dev/full").open("wb") as full:
        process = start("--sink", tmp_path / "alerts.jsonl", stdin=air, stdout=full)
    assert process.wait(120) == 0
    assert process.stderr.read().count(b"Standard output cannot be written (No space left on device)") == 1
    lines = (tmp_path / "alerts.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["heartbeat", "appeared", "left", "heartbeat"]


def test_after_a_kill_the_next_run_closes_the_alert_in_the_sink_and_the_journal(start, rfwarden, tmp_path):
    sink = tmp_path / "events.jsonl"
    process = start("--sink", sink)
    process.stdin.write(METER)
    process.stdin.flush()
    until(lambda: sink.exists() and "appeared" in sink.read_text() and "appeared" in "".join(read_journal(tmp_path)))
    process.kill()
    process.wait()
    (tmp_path / "quiet.cf32").write_bytes(on_air([], 0)[0].tobytes())
    with (tmp_path / "quiet.cf32").open("rb") as quiet:
        assert start("--sink", sink, stdin=quiet).wait(120) == 0
    for text in (sink.read_text(), rfwarden("history", "--json", "--home", tmp_path).out):
        events = list(map(json.loads, text.splitlines()))
        appeared, left = {each["event"]: each for each in events if "track" in each}.values()
        assert (left["id"], left["event"], left["reason"]) == (appeared["id"], "left", "sensor crashed")
        crash, back = (each for each in events if each.get("kind") == "sensor crashed")
        assert (crash["event"], back["event"]) == ("trouble", "recovered") and back["blind_s"] > 0
