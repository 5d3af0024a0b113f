"""A sensor's membership of a fleet: enrolling, the stored credentials, and the connection that they give."""

import base64
import ssl
import time
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import ValidationError

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError, no_torch
from rfwarden.federated.credentials import Document, load_key, new_key, save_key
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.processes import exclusive_lock, supervise
from rfwarden.fleet.protocol import (
    ENROL,
    SEAL_HEADER,
    Admission,
    Application,
    Offer,
    Pins,
    Request,
    Role,
    Token,
    sha256,
)
from rfwarden.fleet.sensor.local_data import LocalDataSet, PrivateDataSet, Terms, open_data_set
from rfwarden.storage import home_folder

_LARGEST_ANSWER_BYTES = 64 << 20
_WAIT_S = 20  # for any one read or write
_MEMBERSHIP, _KEY, _NODE_KEY = "membership.json", "sensor.key", "node.key"
_REMEDIES = {
    Reason.WRONG_CLOCK: "Set the clock, and run this again",
    Reason.TOO_MANY: "Wait a moment, and run this again",
}


class WrongClock(Refusal):
    """A refusal that says how far this machine's clock is from the server's."""

    def __init__(self, ahead_s: float) -> None:
        super().__init__(Reason.WRONG_CLOCK)
        self.args = (
            f"this machine's clock is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} the server's",
        )


class _Signer(httpx.Auth):
    """Signs each request with the sensor's key."""

    def __init__(self, pins: Pins, sensor: str, key: Ed25519PrivateKey) -> None:
        self._pins, self._sensor, self._key = pins, sensor, key

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        seal = Request(
            sensor=self._sensor,
            fleet=self._pins.signing_key,
            path=request.url.path,
            sent_at=time.time(),
            sha256=sha256(request.content),
        )
        request.headers[SEAL_HEADER] = base64.b64encode(seal.seal(self._key)).decode()
        yield request


def connect(pins: Pins, sensor: str, key: Ed25519PrivateKey) -> httpx.Client:
    """Return a client for the gateway, over TLS 1.3 under the fleet's own authority, that signs each request.

    Its calls raise `Refusal` with the gateway's reason, or `httpx.HTTPError`. It follows no redirect and uses no proxy,
    so it reaches no address but the fleet's.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=pins.authority)
    return httpx.Client(
        base_url=f"https://{pins.address}",
        verify=context,
        auth=_Signer(pins, sensor, key),
        timeout=_WAIT_S,
        trust_env=False,
        event_hooks={"response": [_check_response]},
    )


def explain(error: Exception) -> str:
    """Return the cause of a failed request, as a clause for a message."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "it does not have this fleet's certificate"
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered with status {error.response.status_code}"
    return str(error) or type(error).__name__


def _check_response(response: httpx.Response) -> None:
    length, coded = (
        response.headers.get("content-length", ""),
        {"content-encoding", "transfer-encoding"} & set(response.headers),
    )
    if coded or not length.isdecimal() or int(length) > _LARGEST_ANSWER_BYTES:
        raise httpx.DecodingError("its answer is too long, or of unknown length")
    if response.is_client_error:
        response.read()
        try:
            reason, ahead_s = Reason(response.json()["reason"]), time.time() - response.json()["time"]
        except (ValueError, KeyError, TypeError):
            pass  # the SuperLink's, not the gateway's
        else:
            raise WrongClock(ahead_s) if reason is Reason.WRONG_CLOCK else Refusal(reason)
    response.raise_for_status()


class Membership(Document):
    """The content of membership.json."""

    format_version: Literal[1] = 1
    pins: Pins
    sensor: str
    role: Role
    terms: Terms | None
    """None if it only receives models."""


def fleet_folder(home: Path | None) -> Path:
    return home_folder(home, "fleet")


def join(
    token: Token, terms: Terms | None, home: Path | None = None, new_ledger: bool = False
) -> tuple[Membership, Offer]:
    """Enrol this machine. The token is not used up unless this succeeds.

    Terms with a budget need a privacy ledger in `home`, and `new_ledger` starts one where there is none.
    """
    folder = fleet_folder(home)
    with exclusive_lock(folder, "fleet run"):
        if (folder / _MEMBERSHIP).exists() and (
            earlier := load_membership(folder)
        ).pins.signing_key != token.pins.signing_key:
            raise InputError(
                folder, f"belongs to the fleet at {earlier.pins.address}", "Delete that folder to leave it"
            )
        _check_role(token.role, terms)
        private = PrivateDataSet(terms, folder, new_ledger) if terms and terms.epsilon else None
        if private:
            offer = private.offer(snapshot := private.draft())
        else:
            offer = LocalDataSet(terms, folder).offer() if terms else Offer()
        for name, make in ((_KEY, Ed25519PrivateKey.generate), (_NODE_KEY, new_key)):
            if not (folder / name).exists():
                save_key(make(), folder / name)
        key, node_key = load_keys(folder)
        public = node_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        application = Application(
            secret=token.secret, key=key.public_key().public_bytes_raw(), node_key=public, offer=offer
        )
        try:
            with connect(token.pins, "", key) as client:
                admission = Admission.model_validate_json(
                    client.post(ENROL, content=application.model_dump_json()).content
                )
        except Refusal as refusal:
            remedy = _REMEDIES.get(refusal.reason, "Ask the fleet's operator for a new token")
            raise InputError(token.pins.address, f"refused this sensor: {refusal}", remedy) from refusal
        except (httpx.HTTPError, ValidationError) as error:
            remedy = "Check that `rfwarden fleet serve` runs there, and that this machine can reach it"
            raise InputError(token.pins.address, f"cannot be joined ({explain(error)})", remedy) from error
        if private:
            private.save(snapshot)
        membership = Membership(pins=token.pins, sensor=admission.sensor, role=admission.role, terms=terms)
        with replacing(folder / _MEMBERSHIP) as file:
            file.write(membership.model_dump_json(indent=1).encode())
    return membership, offer


def renew_offer(home: Path | None = None, new_ledger: bool = False) -> Offer:
    """Offer the recordings that a private sensor has now for the next run. The sensor may be running."""
    folder = fleet_folder(home)
    terms = load_membership(folder).terms
    if not (terms and terms.epsilon):
        cause = "is a sensor without a privacy budget, which offers any new recordings by itself"
        raise InputError(folder.parent, cause, "Keep `rfwarden fleet run` running")
    data_set = PrivateDataSet(terms, folder, new_ledger)
    data_set.save(data_set.draft())
    return data_set.offer()


def load_membership(folder: Path) -> Membership:
    path = folder / _MEMBERSHIP
    try:
        return Membership.model_validate_json(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            folder.parent, "has joined no fleet", "Run `rfwarden fleet join` first, with the same --home"
        ) from None
    except (OSError, ValueError) as error:
        cause = "is damaged, or was written by a newer rfwarden"
        raise InputError(path, cause, "Upgrade rfwarden, or delete the file and join again") from error


def load_keys(folder: Path) -> tuple[Ed25519PrivateKey, ec.EllipticCurvePrivateKey]:
    """Return the key that signs requests and updates, and the key of the Flower node."""
    return load_key(folder / _KEY, Ed25519PrivateKey), load_key(folder / _NODE_KEY, ec.EllipticCurvePrivateKey)


def _check_role(role: Role, terms: Terms | None) -> None:
    if role == "receive" and terms:
        raise InputError("--data", "is of no use, as this token is only for receiving models", "Leave it out")
    if role == "contribute" and not terms:
        raise InputError(
            "--data", "is needed, as this token is for a sensor that contributes", "Give DIR/label/recording"
        )
    if terms and not find_spec("torch"):
        raise no_torch()


def run(home: Path | None = None, new_ledger: bool = False) -> bool:
    """Run the sensor until SIGINT or SIGTERM. Return False if it cannot go on, as when it is revoked."""
    folder = fleet_folder(home)
    if terms := load_membership(folder).terms:
        open_data_set(terms, folder, new_ledger)  # refuses a budget whose ledger is missing
    with exclusive_lock(folder, "fleet run"):
        return supervise(["rfwarden.fleet.sensor.sensor"], folder)
