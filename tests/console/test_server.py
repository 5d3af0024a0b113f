import base64
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest
from console.fake_state import DRONE, STRANGER, FakeState, alert, noise_row

from rfwarden.console.server import serving
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst
from rfwarden.live.console_state import BurstBox

NAMING = {"track": 2, "label": "Gate opener", "kind": "harmless"}


@contextmanager
def connected(state):
    with serving(state, "127.0.0.1:0") as url:
        base, token = url.split("#")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=base, headers=headers, trust_env=False, verify=False, timeout=30) as client:
            yield client


@pytest.fixture
def state():
    return FakeState()


@pytest.fixture
def client(state):
    with connected(state) as client:
        yield client


def test_the_page_is_public_under_a_strict_policy(client):
    del client.headers["Authorization"]
    response = client.get("/")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert [client.get(path).status_code for path in ("/docs", "/openapi.json", "/..%2fserver.py")] == [404] * 3


def test_data_and_naming_need_the_token(client, state):
    right = client.headers.pop("Authorization")
    for headers in ({}, *({"Authorization": wrong} for wrong in (right[:-1], right + "x", b"Bearer \xe9"))):
        assert client.get("/api/state", headers=headers).status_code == 401
        assert client.post("/api/name", json=NAMING, headers=headers).status_code == 401
    assert state.named == []


def test_each_run_has_its_own_token_which_is_never_logged(client, caplog, capfd):
    caplog.set_level(logging.INFO)
    client.get("/api/state")
    with connected(FakeState()) as other:
        assert other.get("/api/state", headers=client.headers).status_code == 401
    assert client.headers["Authorization"].split()[1] not in caplog.text + "".join(capfd.readouterr())


def test_only_what_is_new_is_sent(client, state):
    state.rows, state.alerts = [noise_row(0.0)], [alert(DRONE)]
    first = client.get("/api/state").json()
    assert [entry["track"]["label"] for entry in first["alerts"]] == ["FrSky X9D"]
    state.rows.append(noise_row(0.02, -61.2))
    state.marks.append(BurstBox(Burst(0.021, 0.0004, 1e6, 2e5, 20.0), 1, Kind.DRONE))
    response = client.get("/api/state", params=first["seen"])
    assert response.headers["content-type"] == "application/json"
    second = response.json()
    assert second["rows"]["times"] == [[0.02, 0.02]]
    assert base64.b64decode(second["rows"]["levels"]) == bytes([139] * 512)
    assert second["marks"] == [[0.021, 0.0004, 900_000, 1_100_000, 1, "drone"]]
    assert second["alerts"] is None
    state.alerts.append(alert(DRONE, "left"))
    third = client.get("/api/state", params=second["seen"]).json()
    assert [entry["event"] for entry in third["alerts"]] == ["appeared", "left"]


def test_numbers_that_json_lacks_do_not_break_the_answer(client, state):
    state.rows = [noise_row(0.0)]
    state.rows[0].power_db[:4] = [np.nan, -np.inf, np.inf, 0]
    state.tracks = [replace(STRANGER, snr_db=np.inf, bandwidth_hz=np.float32(1e6), channels_hz=())]
    state = client.get("/api/state").json()
    assert list(base64.b64decode(state["rows"]["levels"])[:4]) == [0, 0, 255, 200]
    assert [state["tracks"][0][key] for key in ("snr_db", "bandwidth_hz", "range_hz")] == [None, 1e6, None]


def test_bad_requests_never_reach_the_sensor(client, state):
    assert client.get("/api/state?rows=-1").status_code == 400
    assert client.post("/api/name", content=b"{").status_code == 400
    assert client.post("/api/name", json=NAMING | {"kind": "no"}).status_code == 400
    assert client.post("/api/name", json=NAMING | {"label": " "}).status_code == 422
    assert client.post("/api/name", json=NAMING | {"label": "x" * 5000}).status_code == 413
    assert client.post("/api/name", content=iter([b" " * 3000] * 2)).status_code == 413
    assert state.named == []


def test_another_kind_for_a_label_needs_a_confirmation(client, state):
    state.tracks, naming = [DRONE, STRANGER], NAMING | {"label": DRONE.label}
    assert (client.post("/api/name", json=naming).status_code, state.named) == (409, [])
    assert client.post("/api/name", json=naming | {"change_kind": True}).status_code == 200
    assert state.named == [(2, DRONE.label, Kind.HARMLESS)]


def test_a_slow_naming_does_not_hold_up_polls(client, state):
    began, may_end = threading.Event(), threading.Event()
    state.before_naming = lambda: (began.set(), may_end.wait(60))
    with ThreadPoolExecutor() as pool:
        naming = pool.submit(client.post, "/api/name", json=NAMING)
        assert began.wait(30)
        assert (client.get("/api/state").status_code, state.named) == (200, [])
        may_end.set()
        assert naming.result().status_code == 200
    assert state.named == [(2, "Gate opener", Kind.HARMLESS)]


def test_leaving_does_not_wait_for_a_naming_and_frees_the_port(state):
    began, may_end = threading.Event(), threading.Event()
    state.before_naming = lambda: (began.set(), may_end.wait(60))
    with ThreadPoolExecutor() as pool, httpx.Client(trust_env=False, verify=False, timeout=30) as outlasting:
        with connected(state) as client:
            pool.submit(outlasting.post, client.base_url.join("/api/name"), json=NAMING, headers=client.headers)
            assert began.wait(30)
        assert state.named == []
        assert "console" not in [thread.name for thread in threading.enumerate()]
        may_end.set()
    with serving(state, f"127.0.0.1:{client.base_url.port}") as url:
        assert url.startswith(str(client.base_url))


@pytest.mark.parametrize("address", ["", "8765", ":8765", "127.0.0.1", "127.0.0.1:x", "127.0.0.1:65536", "::1:80"])
def test_a_bad_address_is_refused(state, address):
    with pytest.raises(InputError, match="is not an address"), serving(state, address):
        pass


def test_a_busy_port_is_refused(state):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot listen on {address} .*in use"), serving(state, address):
            pass
