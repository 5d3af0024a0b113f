import json
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from remotes import on_air

from rfwarden.live.bands import parse_band
from rfwarden.live.config import read_config
from rfwarden.live.events import Health
from rfwarden.live.systemd import Notifier
from rfwarden.recordings import Overrides

EXAMPLE = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/service.md").read_text(), re.DOTALL)[0]
SOURCE = '[[source]]\ndevice = "simulate"\n'


@pytest.fixture
def path(tmp_path):
    (tmp_path / "my 100% site").mkdir()
    return tmp_path / "my 100% site/sensor.toml"


@pytest.fixture
def systemd(tmp_path_factory, monkeypatch):
    """Listens as systemd would. It gives a function that returns the lines sent since it was last called."""
    address = str(tmp_path_factory.mktemp("run") / "s")
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address)

        def lines():
            listener.sendto(b"end", socket.MSG_DONTWAIT, address)
            return [line for data in iter(lambda: listener.recv(4096), b"end") for line in data.decode().splitlines()]

        yield lines


def test_the_manuals_example_and_the_flags_that_win_over_it(path):
    path.write_text(EXAMPLE)
    config = read_config(path)
    hackrf, rtl = config.sources
    assert ([band.name for band in hackrf.bands], hackrf.overrides.sample_rate_hz) == (["2.4G", "5.8G"], 20e6)
    assert (config.options.position, config.options.policy.allow[0].labels) == ((51.47, -0.45), ("dji-ocusync",))
    assert config.options.sinks == (f"file:{path.parent}/alerts.jsonl", tomllib.loads(EXAMPLE)["sinks"][1])
    assert config.with_sources((), (), None, Overrides()) == config
    bands = (parse_band("915M"),)
    assert config.with_sources([rtl.device], bands, None, Overrides()).sources == (replace(rtl, bands=bands),)
    fixed = config.with_sources((), (), "0", Overrides(center_frequency_hz=868e6)).sources[0]
    assert (fixed.bands, fixed.gain, fixed.overrides) == ((), "0", Overrides(None, 20e6, 868e6))


def test_a_sensor_runs_from_its_file_and_tells_systemd(rfwarden, path, systemd):
    (path.parent / "air.cf32").write_bytes(on_air(["meter"] * 2, 0)[0].tobytes())
    (path.parent / "policy.toml").write_text("leave_after_s = 9")
    path.write_text(
        'name = "roof"\nhome = "state"\npolicy = "policy.toml"\nsinks = "events.jsonl"\nconsole = true\n'
        '[[source]]\ndevice = "air.cf32"\nrate = "250k"\ncenter = 433.92e6\n'
    )
    outcome = rfwarden("watch", "--config", path, "--name", "gate", "--no-console")
    assert outcome.status == 0 and "2 bursts" in outcome.err and "Console" not in outcome.err
    events = map(json.loads, (path.parent / "events.jsonl").read_text().splitlines())
    assert {each["sensor"] for each in events} == {"gate"} and (path.parent / "state/journal").is_dir()
    lines = systemd()
    assert (lines[:2], lines[-1]) == (["READY=1", "WATCHDOG=1"], "STOPPING=1")


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ('sink = "mqtt://a:hunter@localhost"', "sink is not a setting", "sinks, console"),
        ('[[sinks]]\nurl = "mqtt://a:hunter@localhost"', "sinks is wrong", "a list of paths and URLs"),
        (SOURCE + 'sinks = ["mqtt://a:hunter@localhost"]', "sinks in source 1 is not a setting", "move sinks above"),
        (SOURCE + 'bands = ["2.4G", 5.8]', "'5.8' is not a band", "868M"),
        (SOURCE + 'bands = "2.4G"\ncenter = "2437M"', "both bands and center", "or one center"),
        (SOURCE + 'rate = "2,4M"', "rate in source 1 cannot be '2,4M'", '"2.4M"'),
        (SOURCE + "rate = 20", "source 1, rate", "20M"),
        ('[[source]]\ndevice = "hackrf"', "neither a radio nor a recording", "soapy:driver=NAME"),
        ('[[source]]\nbands = ["2.4G"]', "device in source 1 is missing", "soapy:driver=NAME"),
        ("position = [91, 0]", "position cannot be", "[51.47, -0.45]"),
        ('[[policy.allow]]\nlabel = "a"\nday = "mon"', "day in allow 1 of policy is not a setting", "days"),
        ('[policy]\nallowed = ["a"]\nalert_on = ["a"]', "at all times", "Take it out"),
    ],
)
def test_a_mistake_gets_one_message_that_keeps_secrets(rfwarden, path, text, cause, remedy):
    path.write_text(text)
    outcome = rfwarden("watch", "--config", path)
    outcome.assert_refused(path, cause, remedy)
    assert "hunter" not in outcome.err


def test_the_watchdog_is_fed_in_an_outage_but_not_while_the_stream_hangs(systemd):
    now_s, health = 0, Health("radio", 1e6, None, "drones", 0.0, 0.0, 0, ())
    notifier, fed = Notifier(lambda: health, clock=lambda: now_s), []
    lost, other = ("Unplugged.\nWATCHDOG=1",), ("A sink is down.",)
    for stream_s, troubles in [(0, ()), (0, ()), (0, lost), (5, ()), (15, lost), (20, ()), (20, ()), (20, other)]:
        now_s, health = now_s + 10, replace(health, stream_s=stream_s, troubles=troubles)
        notifier.beat()
        notifier.beat()
        fed.append(systemd().count("WATCHDOG=1"))
    assert fed == [1, 0, 1, 1, 1, 1, 0, 0]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(rfwarden, path, tmp_path):
    path.write_text('home = "state"\n' + EXAMPLE)
    unit = rfwarden("service", path).out
    folder = str(path.parent).replace("%", "%%")
    assert f'--config "{folder}/sensor.toml"\n' in unit and f'ReadWritePaths="{folder}/state" "{folder}"\n' in unit
    assert (path.parent / "state").is_dir()
    (tmp_path / "rfwarden.service").write_text(unit)
    checked = subprocess.run(["systemd-analyze", "verify", "./rfwarden.service"], capture_output=True, text=True)
    assert checked.returncode == 0 and "rfwarden" not in checked.stderr


def run_without(module, *arguments):
    program = f"import sys; sys.modules[{module!r}] = None; from rfwarden.__main__ import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def test_the_version_loads_no_command(rfwarden):
    line = f"rfwarden {metadata.version('rfwarden')}\n"
    assert run_without("rfwarden.cli", "--version").stdout == rfwarden("--version").out == line


def test_without_posix_locks_a_model_opens_and_a_sensor_says_where_it_runs():
    assert "wifi" in run_without("fcntl", "info", "drones").stdout
    refused = run_without("fcntl", "watch", "simulate")
    assert refused.returncode == 2 and "needs Linux or macOS" in refused.stderr


def test_console_prints_a_lasting_link_until_its_token_is_replaced(rfwarden, tmp_path):
    (path := tmp_path / "sensor.toml").write_text(f'home = "state"\nconsole_address = "0.0.0.0:81"\n{SOURCE}')
    links = [rfwarden("console", "--config", path, *flags).out for flags in ([], [], ["--new-token"])]
    assert links[0] == links[1] != links[2] == f"http://127.0.0.1:81/#{(tmp_path / 'state/console/token').read_text()}"
