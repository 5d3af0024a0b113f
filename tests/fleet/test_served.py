"""One real `fleet serve`, with real TLS. A steady sensor sends changes of zero, and each round waits for a rogue."""

import base64
import ssl
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import unquote

import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER as NODE_KEY
from remotes import record
from scripted import Question, Scripted, application, execute, repeating, standing

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, Refusal, Task
from rfwarden.fleet.flower import Node
from rfwarden.fleet.loopback import SERVER, Site
from rfwarden.fleet.protocol import ENROL, HELLO, MODEL, SEAL_HEADER, Hello, Request, sha256
from rfwarden.fleet.sensor.membership import connect, join
from rfwarden.fleet.sensor.sensor import Sensor
from rfwarden.fleet.server import registry, service
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.gateway import RateLimit
from rfwarden.privacy.accountant import fewest_units
from rfwarden.privacy.ledger import Ledger

LABELS = ("left", "right")
SETTINGS = """
network.trained = "top"
training.rounds = 100000
aggregation = {rule = "mean", momentum = 0}
compression = {top_k = 1, bits = 32}
fleet = {absent_after_s = 10, largest_update_mb = 2, requests_per_s = 20}
"""
STRANGER = Ed25519PrivateKey.generate()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("served")) as site, ExitStack() as stack:
        site.init(SETTINGS)
        site.serve()
        site.steady, site.rogue = (Scripted(site.fleet, name, LABELS) for name in ("steady", "rogue"))
        site.steady.busy_s = None
        for sensor in (site.steady, site.rogue):
            sensor.keep_below(18)
            stack.enter_context(repeating(sensor.hello, 1))
        site.wait(lambda: site.steady.node_id and site.rogue.node_id)
        stack.enter_context(repeating(site.steady.answer, 0.15))
        approve(site.fleet, None)
        site.wait(lambda: play(site)[0].task is Task.TRAIN)
        yield site


def finished(site, plan):
    """The record of the plan's round, once there is one."""
    rounds = (each for each in site.status().rounds if (each.round, each.task) == (plan.round, plan.task))
    return next(rounds, None)


def play(site, script=Question.update):
    plan = site.wait(lambda: site.rogue.answer(script), step_s=0.1)
    return plan, site.wait(lambda: finished(site, plan), step_s=0.05)


def refusal_of(site, call, sensor=registry.UNKNOWN):
    """Which the operator is shown too. Strangers on one address share a rate limit, so it waits for its turn."""

    def reason():
        with pytest.raises(Refusal) as caught:
            call()
        return caught.value.reason is not Reason.TOO_MANY and caught.value.reason

    found = site.wait(reason, step_s=0.5)
    site.wait(lambda: is_shown(site, sensor, found))
    return found


def is_shown(site, sensor, reason):
    return (sensor, reason) in {(each.sensor, each.reason) for each in site.status().refusals}


@pytest.fixture
def unmoved(site):
    """After the test, rounds still finish, and on the same model."""
    before = play(site)[0]
    yield
    after, record = play(site)
    assert (after.base_model, record.admitted) == (before.base_model, ("rogue", "steady"))


def test_a_sound_update_moves_the_model(site):
    assert play(site, lambda asked: asked.update(1e-3))[0].base_model != play(site)[0].base_model


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda asked: asked.update(1, key=STRANGER), Reason.BAD_SIGNATURE),
        (lambda asked: replace(asked.update(), payload=asked.update(1).payload), Reason.BAD_SIGNATURE),
        (lambda asked: asked.update(1, plan=replace(asked.plan, nonce="0" * 32)), Reason.NO_OPEN_PLAN),
        (lambda asked: asked.update(1, plan=replace(asked.plan, base_model="0" * 64)), Reason.WRONG_BASE),
        (lambda asked: asked.update(np.nan), Reason.NOT_FINITE),
        (lambda asked: asked.update(1, size=7), Reason.WRONG_SHAPE),
        (lambda asked: asked.update(1, count=10**9), Reason.BAD_COUNT),
    ],
    ids=["another key", "altered after signing", "no plan", "base", "nan", "shape", "count"],
)
def test_a_bad_update_is_refused_with_its_reason_and_the_round_finishes(site, unmoved, script, reason):
    record = play(site, script)[1]
    assert (record.admitted, record.refused) == (("steady",), (("rogue", reason),))
    assert is_shown(site, "rogue", reason)
    assert standing(site.fleet, "rogue").strikes == 1


def test_a_plans_arrays_travel_once(site):
    sizes, hooks = {}, site.rogue.http.event_hooks["response"]
    hooks.append(lambda answer: sizes.update({answer.url.path: int(answer.headers["content-length"])}))
    play(site)
    hooks.pop()
    assert sizes["/v1/fleet/pull-messages"] < 10_000


def test_an_update_counts_once(site):
    sent = []
    play(site, lambda asked: sent.append(asked.update(1e-3)) or sent[0])
    plan, record = play(site, lambda asked: sent[0])
    assert (record.admitted, record.refused) == (("steady",), (("rogue", Reason.REPLAY),))
    assert play(site)[0].base_model == plan.base_model


def test_unknown_keys_and_bad_tokens(site, unmoved):
    def post(name, path, content="", key=STRANGER):
        with connect(site.rogue.pins, name, key) as client:
            return client.post(path, content=content)

    def enrol(token, key=STRANGER):
        return post("", ENROL, application(token, key=key).model_dump_json(), key)

    used, expired = registry.invite(site.fleet, "first", "receive"), registry.invite(site.fleet, "late", lifetime_s=-1)
    enrol(used, Ed25519PrivateKey.generate())
    assert refusal_of(site, lambda: post("nobody", HELLO)) is Reason.UNKNOWN_SENSOR
    assert refusal_of(site, lambda: post("steady", HELLO)) is Reason.BAD_SIGNATURE
    assert refusal_of(site, lambda: enrol(used)) is Reason.USED_TOKEN
    assert refusal_of(site, lambda: enrol(expired)) is Reason.EXPIRED_TOKEN
    assert refusal_of(site, lambda: enrol(used.model_copy(update={"secret": b"guess"}))) is Reason.UNKNOWN_TOKEN


def test_standing_is_read_for_each_request(site, unmoved):
    sensor = Scripted(site.fleet, "changing", role="receive")
    assert (sensor.hello().node_id, sensor.announcement) == (0, None)
    assert refusal_of(site, sensor.answer, "changing") is Reason.WRONG_ROLE
    execute(site.fleet, "UPDATE sensors SET role = 'contribute', standing = 'quarantined' WHERE name = 'changing'")
    assert refusal_of(site, sensor.answer, "changing") is Reason.QUARANTINED
    registry.reinstate(site.fleet, "changing")
    assert (bool(sensor.hello().node_id), sensor.answer()) == (True, None)
    execute(site.fleet, "UPDATE sensors SET expires_at = 1 WHERE name = 'changing'")
    assert refusal_of(site, sensor.hello, "changing") is Reason.EXPIRED_CREDENTIAL
    registry.revoke(site.fleet, "changing")
    assert refusal_of(site, sensor.hello, "changing") is Reason.REVOKED


@pytest.mark.parametrize(
    ("changes", "reason", "sender"),
    [
        ({"sha256": sha256(b"other content")}, Reason.ALTERED, "rogue"),
        ({"sent_at": 0}, Reason.WRONG_CLOCK, "rogue"),
        ({"sent_at": 1e11}, Reason.WRONG_CLOCK, "rogue"),
        ({"path": MODEL}, Reason.BAD_SIGNATURE, registry.UNKNOWN),
        ({"fleet": bytes(32)}, Reason.BAD_SIGNATURE, registry.UNKNOWN),
    ],
)
def test_a_request_must_be_the_one_that_was_signed(site, changes, reason, sender):
    rogue, content = site.rogue, Hello(offer=site.rogue.offer).model_dump_json().encode()
    headers = sealed(rogue, HELLO, content, **changes)
    assert (
        refusal_of(site, lambda: rogue.http.post(HELLO, content=content, headers=headers, auth=None), sender) is reason
    )


def sealed(sensor, signed_path, content=b"", **changes):
    fields = {"sensor": sensor.name, "fleet": sensor.pins.signing_key, "path": signed_path, "sent_at": time.time()}
    request = Request(**fields | {"sha256": sha256(content)} | changes)
    return {SEAL_HEADER: base64.b64encode(request.seal(sensor.key)).decode()}


def test_each_sender_has_a_burst_and_then_a_rate():
    limit = RateLimit(2)
    assert [sum(limit.allows("a", now) for _ in range(100)) for now in (0, 0, 3, 1000)] == [20, 0, 6, 20]
    assert limit.allows("b", 1000)


def test_a_flood_is_refused_and_holds_up_nobody_else(site, unmoved):
    flooder = Scripted(site.fleet, "flooder", role="receive")

    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(repeating(flooder.hello, 0))
        site.wait(lambda: is_shown(site, "flooder", Reason.TOO_MANY))
        assert play(site)[1].admitted == ("rogue", "steady")


def test_a_sensor_cannot_pull_the_plans_of_another(site, unmoved):
    rogue, spy = site.rogue, Scripted(site.fleet, "spy")
    spy.hello()
    for node, error in ((spy.node, httpx.HTTPStatusError), (Node(spy.http, rogue.node_key), Refusal)):
        with pytest.raises(error):
            node.serve_one(rogue.node_id, pytest.fail, pytest.fail)


def test_revocation_holds_for_updates_in_flight(site, unmoved):
    """One is revoked after it has delivered, and one while it works. Their plans go out before the rogue's."""
    delivered, working = (Scripted(site.fleet, name, LABELS) for name in ("delivered", "in the works"))
    approve(site.fleet, None)

    def connect_both(asked):
        for sensor in (working, delivered) * 2:  # the second hello says that it is prepared
            sensor.hello()
        time.sleep(0.6)  # the coordinator asks who is there twice a second
        return asked.update()

    def revoke_both(asked):
        assert delivered.answer(lambda asked: asked.update(1))
        registry.revoke(site.fleet, delivered.name)
        with pytest.raises(Refusal, match=Reason.REVOKED):
            working.answer(lambda asked: registry.revoke(site.fleet, working.name) or asked.update(1))
        return asked.update()

    play(site, connect_both)
    record = play(site, revoke_both)[1]
    assert record.admitted == ("rogue", "steady")
    # The delivered update is refused or never collected, as the coordinator asks for it at a time of its own.
    assert set(record.refused) <= {(delivered.name, Reason.REVOKED)}
    assert {*record.missing, *dict(record.refused)} == {delivered.name, working.name}


@pytest.mark.parametrize(
    "target",
    [
        "/v1/control/list-runs",
        "/v1/control/start-run",
        "/v1/runtime/pull-pending-tasks",
        "/v1/fleet/get-run",
        "/v1/fleet/get-fab",
        "/rfwarden/presences",
        "/v1/fleet/pull-messages/../../control/list-runs",
        "/v1/fleet/pull-messages/%2e%2e/get-fab",
        "/v1/fleet/pull-messages%3F/../get-fab",
        "/v1/fleet/pull-messages%23/../../../rfwarden/presences",
        "/v1/fleet/pull-messages%3F/../../control/list-runs",
        "//v1/fleet/get-fab",
    ],
)
def test_no_other_call_of_flowers_can_be_reached_even_by_a_member(site, target):
    """`http.client` sends a path as it is, where httpx would tidy it."""
    rogue, context = site.rogue, ssl.create_default_context(cadata=site.rogue.pins.authority)
    headers = sealed(rogue, unquote(target)) | {NODE_KEY: base64.b64encode(standing(site.fleet, "rogue").node_key)}

    def ask():
        with closing(HTTPSConnection(site.address, context=context, timeout=60)) as connection:
            connection.request("POST", target, b"", headers)
            answer = connection.getresponse()
            return answer.status != 429 and (answer.status, answer.read())

    status, content = site.wait(ask, step_s=0.5)
    assert (status, b'"no such call"' in content) == (404, True), content


def test_only_the_gateway_listens_and_only_on_its_address(site):
    found = {
        part: {f"{each.laddr.ip}:{each.laddr.port}" for each in process.net_connections()}
        for part, process in site.processes(SERVER).items()
    }
    assert found == {"supervisor": set(), "superlink": set(), "coordinator": set(), "gateway": {site.address}}
    socket = Path(site.processes(SERVER)["superlink"].cmdline()[-2])
    assert (socket.is_socket(), socket.parent.stat().st_mode & 0o77) == (True, 0)
    assert (site.fleet.folder / "gateway.key").stat().st_mode & 0o77 == 0


def test_an_older_tls_is_refused(site):
    context = ssl.create_default_context(cadata=site.rogue.pins.authority)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with closing(HTTPSConnection(site.address, context=context, timeout=60)) as connection, pytest.raises(OSError):
        connection.connect()


def test_a_second_server_is_refused(site):
    with pytest.raises(InputError, match="is in use by a running `fleet serve`"):
        service.serve(site.fleet)


def test_a_sensor_refuses_a_server_with_another_certificate(site, fleet, tmp_path):
    token = registry.invite(site.fleet, "wary", "receive")
    pins = token.pins.model_copy(update={"authority": fleet.setup.pins.authority})
    with pytest.raises(InputError, match="does not have this fleet's certificate"):
        join(token.model_copy(update={"pins": pins}), None, tmp_path / "home")
    assert execute(site.fleet, "SELECT used_by FROM tokens WHERE sensor = 'wary'") == [(None,)]


def test_a_sensor_with_a_budget_takes_no_part_in_a_run_that_is_not_private(site, tmp_path, logged):
    record(tmp_path / "left/long", ["bell"] * fewest_units(100, 1))
    site.join("private", tmp_path, epsilon=100, unit_s=0.1)
    sensor = Sensor(site.folder / "private/fleet")
    sensor._contribute(site.rogue.hello())
    assert "takes no part" in logged()
    assert (sensor._contributor, Ledger(site.folder / "private/ledger").most_spent()) == (None, 0)
    for name in ("sensor.key", "node.key", "."):
        assert (site.folder / "private/fleet" / name).stat().st_mode & 0o77 == 0


def test_a_round_ends_at_its_deadline_without_an_oversize_or_late_update(site):
    """Last, as it starts a run with short plans."""
    (site.fleet.folder / "settings.toml").write_text(SETTINGS + "federation.plan_lifetime_s = 4\n")
    site.wait(lambda: site.rogue.answer() and site.status().run == 2 and site.status().rounds[2:], step_s=0.1)
    held = []

    def oversize(asked):
        held.append(asked)
        return asked.update(1, size=750_000)

    with pytest.raises(Refusal, match=Reason.TOO_LARGE):
        site.wait(lambda: site.rogue.answer(oversize), step_s=0.1)
    assert "rogue" in site.wait(lambda: finished(site, held[0].plan)).missing
    site.wait(lambda: is_shown(site, "rogue", Reason.EXPIRED) or not play(site, lambda asked: held[0].update(1)))
    after = site.wait(site.rogue.answer)
    assert (after.base_model, after.round > held[0].plan.round) == (held[0].plan.base_model, True)
    assert is_shown(site, "rogue", Reason.TOO_LARGE)
    assert "Traceback" not in site.log(SERVER)
