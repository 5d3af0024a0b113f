"""Joining a fleet, and what a sensor keeps of that."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import ValidationError

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.messages import Reason, Refusal
from rfwarden.fleet.processes import alone
from rfwarden.fleet.protocol import ENROL, Admission, Application, Offer, Pins, Role, Token
from rfwarden.fleet.sensor.client import connect, explain
from rfwarden.fleet.sensor.stock import PrivateStock, Stock, Terms
from rfwarden.store.home import home_folder
from rfwarden.store.keys import load_key, save_key
from rfwarden.trust.certificates import new_key
from rfwarden.trust.statements import Document

_MEMBERSHIP, _KEY, _NODE_KEY = "membership.json", "sensor.key", "node.key"
_REMEDIES = {
    Reason.WRONG_CLOCK: "Set the clock, and run this again",
    Reason.TOO_MANY: "Wait a moment, and run this again",
}


class Membership(Document):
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
    with alone(folder, "fleet run"):
        if (folder / _MEMBERSHIP).exists() and (
            earlier := load_membership(folder)
        ).pins.signing_key != token.pins.signing_key:
            raise InputError(
                folder, f"belongs to the fleet at {earlier.pins.address}", "Delete that folder to leave it"
            )
        _check_role(token.role, terms)
        private = PrivateStock(terms, folder, new_ledger) if terms and terms.epsilon else None
        if private:
            offer = private.offer(snapshot := private.draft())
        else:
            offer = Stock(terms, folder).offer() if terms else Offer()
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
        cause = "is a sensor without a budget, which offers any new recordings by itself"
        raise InputError(folder.parent, cause, "Keep `rfwarden fleet run` running")
    stock = PrivateStock(terms, folder, new_ledger)
    stock.save(stock.draft())
    return stock.offer()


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
    return load_key(folder / _KEY, Ed25519PrivateKey), load_key(folder / _NODE_KEY, ec.EllipticCurvePrivateKey)


def _check_role(role: Role, terms: Terms | None) -> None:
    if role == "receive" and terms:
        raise InputError("--data", "is of no use, as this token is only for receiving models", "Leave it out")
    if role == "contribute" and not terms:
        raise InputError(
            "--data", "is needed, as this token is for a sensor that contributes", "Give DIR/label/recording"
        )
    if terms and not find_spec("torch"):
        raise InputError("torch", "is not installed, and training needs it", "Install rfwarden's `train` extra")
