"""TLS settings from a sink's URL."""

import os
import re
import ssl

from rfwarden.core.errors import InputError
from rfwarden.live.sinks.address import Address

TLS_PARAMETERS = ("ca", "cert", "key")


def tls_context(address: Address) -> ssl.SSLContext:
    """Always checks the server: against `ca` alone if it is given, and otherwise against the system's authorities."""
    ca, cert, key = (address.parameters.get(name) for name in TLS_PARAMETERS)
    if key and not cert:
        raise InputError(str(address), "has a key but no certificate", "Add cert=FILE")
    if not re.fullmatch(r"([\w:-]{1,63}(\.|$))*", address.parameters.get("name", ""), re.ASCII):
        raise InputError(str(address), "has an invalid server name", "Give the name in the server's certificate")
    try:
        context = ssl.create_default_context(cafile=ca)
    except (OSError, ValueError) as error:
        raise InputError(str(ca), f"cannot be read as a CA certificate ({error})", "Give a PEM file") from error
    if cert:
        try:
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(cert, key, os.environ.get("RFWARDEN_KEY_PASSWORD", ""))
        except (OSError, ValueError) as error:
            remedy = "Give PEM files that match as cert and key, and the key's password in RFWARDEN_KEY_PASSWORD"
            raise InputError(cert, f"cannot be loaded with its key ({error})", remedy) from error
    return context
