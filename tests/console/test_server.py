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
from console.fake_state import DRONE, STRANGER, FakeState, alert, burst, row

from rfwarden.console.access import Token
from rfwarden.console.server import serving
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind

NAMING = {"track": 2, "label": "Gate opener", "kind": "harmless"}


@contextmanager
def connected(state):
    with serving(state, "127.0.0.1:0") as url:
        base, token = url.split("#")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=base, headers=headers, trust_env=False, verify=False, timeout=30) as client:
            yield client


@pytest.fixture
def state(tmp_path):
    return FakeState(tmp_path)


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


def test_every_route_of_the_api_needs_the_token(client, state):
    right = client.headers.pop("Authorization")
    for headers in ({}, *({"Authorization": wrong} for wrong in (right[:-1], right + "x", b"Bearer \xe9"))):
        for path in ("state", "history?hours=1", "pictures/a1", "clips/a1"):
            assert client.get(f"/api/{path}", headers=headers).status_code == 401
        for path in ("name", "change", "remove", "undo", "acknowledge"):
            assert client.post(f"/api/{path}", json=NAMING, headers=headers).status_code == 401
    assert state.models.named == []


def test_the_token_is_kept_for_its_owner_until_it_is_replaced_and_is_never_logged(client, tmp_path, caplog, capfd):
    caplog.set_level(logging.INFO)
    token, path = client.headers["Authorization"].split()[1], tmp_path / "console/token"
    assert (path.read_text(), path.stat().st_mode & 0o777) == (f"{token}\n", 0o600)
    with connected(FakeState(tmp_path)) as later, connected(FakeState(tmp_path / "other")) as other:
        assert [each.get("/api/state", headers=client.headers).status_code for each in (later, other)] == [200, 401]
    new = {"Authorization": f"Bearer {Token(tmp_path).replace()}"}
    assert [client.get("/api/state", headers=each).status_code for each in (None, new)] == [401, 200]
    assert token not in caplog.text + "".join(capfd.readouterr())


def test_a_token_as_an_editor_saves_it_holds_and_a_damaged_one_admits_nobody(client, state, tmp_path):
    path = tmp_path / "console/token"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip() + b"\r\n")
    path.chmod(0o644)
    assert (client.get("/api/state").status_code, path.stat().st_mode & 0o777) == (200, 0o600)
    path.write_text("1")
    assert client.get("/api/state", headers={"Authorization": "Bearer 1"}).status_code == 401
    with pytest.raises(InputError, match="--new-token"), serving(state, "127.0.0.1:0"):
        pass


def test_a_token_that_cannot_be_stored_lasts_for_the_run(state, monkeypatch):
    def full(*_, **__):
        raise InputError("token", "cannot be written", "Make room")

    monkeypatch.setattr("rfwarden.console.access.replacing", full)
    with connected(state) as client:
        assert client.get("/api/state").status_code == 200


def test_only_what_is_new_to_this_run_is_sent(client, state):
    state.show_row(row(0.0))
    first = client.get("/api/state").json()
    state.show_row(row(0.02, -61))
    state.show_burst(burst(1, 0.021, 2441e6, 2e5), None, Kind.DRONE)
    second = client.get("/api/state", params=first["seen"]).json()
    [(*place, levels)] = second["rows"]
    assert (place, base64.b64decode(levels)) == ([0, 0.02, 0.04, 2430e6, 2450e6], bytes([139] * 512))
    assert second["boxes"] == [[1, 0, 0.021, 0.0211, 2440.9e6, 2441.1e6]]
    assert len(client.get("/api/state", params=second["seen"] | {"run": "earlier"}).json()["rows"]) == 2


def test_a_drone_that_fades_keeps_its_name_and_odd_numbers_are_null(client, state):
    state.show_alert(alert(DRONE))
    state.hear(replace(STRANGER, id=DRONE.id, snr_db=np.inf, bandwidth_hz=np.float32(1e6), channels_hz=()))
    [shown] = client.get("/api/state").json()["emitters"]
    assert [shown[key] for key in ("grade", "snr_db", "bandwidth_hz", "range_hz")] == ["drone", None, 1e6, None]


def test_a_clip_is_served_only_by_the_id_of_its_alert(client):
    assert [client.get(f"/api/clips/{name}").status_code for name in ("a1", "..%2fconsole%2ftoken", "%00")] == [404] * 3


def test_bad_requests_never_reach_the_sensor(client, state):
    assert client.get("/api/state?rows=-1").status_code == 400
    assert client.get("/api/history?hours=nan").status_code == 400
    assert client.post("/api/name", content=b"{").status_code == 400
    assert client.post("/api/name", json=NAMING | {"kind": "no"}).status_code == 400
    assert client.post("/api/name", json=NAMING | {"label": " "}).status_code == 422
    assert client.post("/api/name", json=NAMING | {"label": "x" * 50_000}).status_code == 413
    assert client.post("/api/name", content=iter([b" " * 30_000] * 2)).status_code == 413
    assert state.models.named == []


def test_another_kind_for_a_label_needs_a_confirmation(client, state):
    state.models.names, naming = {DRONE.label: Kind.DRONE}, NAMING | {"label": DRONE.label}
    assert (client.post("/api/name", json=naming).status_code, state.models.named) == (409, [])
    assert client.post("/api/name", json=naming | {"change_kind": True}).status_code == 200
    assert state.models.named == [(2, DRONE.label, Kind.HARMLESS)]


def test_a_slow_naming_does_not_hold_up_polls(client, state):
    began, may_end = threading.Event(), threading.Event()
    state.models.before_naming = lambda: (began.set(), may_end.wait(60))
    with ThreadPoolExecutor() as pool:
        naming = pool.submit(client.post, "/api/name", json=NAMING)
        assert began.wait(30)
        assert (client.get("/api/state").status_code, state.models.named) == (200, [])
        may_end.set()
        assert naming.result().status_code == 200
    assert state.models.named == [(2, "Gate opener", Kind.HARMLESS)]


def test_leaving_does_not_wait_for_a_naming_and_frees_the_port(state):
    began, may_end = threading.Event(), threading.Event()
    state.models.before_naming = lambda: (began.set(), may_end.wait(60))
    with ThreadPoolExecutor() as pool, httpx.Client(trust_env=False, verify=False, timeout=30) as outlasting:
        with connected(state) as client:
            pool.submit(outlasting.post, client.base_url.join("/api/name"), json=NAMING, headers=client.headers)
            assert began.wait(30)
        assert state.models.named == []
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
