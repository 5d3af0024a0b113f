"""Signing updates with a sensor's Ed25519 key."""

from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.messages import Plan, SignedUpdate


def sign_update(key: Ed25519PrivateKey, plan: Plan, payload: bytes) -> SignedUpdate:
    update = SignedUpdate(plan.sensor, plan.run, plan.round, plan.base_model, plan.nonce, payload)
    return replace(update, signature=key.sign(update.signed_bytes()))
