"""The URL of a sink on the network. No error quotes it, since any part of a mistyped one may be the password."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from rfwarden.core.address import host_and_port
from rfwarden.core.errors import InputError


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str | None
    password: str | None = field(repr=False)
    path: str
    parameters: dict[str, str]

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_address(url: str, default_port: int, allowed: Collection[str]) -> Address:
    """`allowed` names the query parameters."""
    scheme, _, rest = url.partition(":")
    scheme = scheme.lower()
    subject = f"the {scheme}:// sink"
    if "#" in rest or re.match(r"//.*[/?].*@", rest):
        remedy = "In a password, prefix or file name, write / as %2F, ? as %3F, # as %23 and @ as %40"
        raise InputError(subject, "has a #, or an @ after a / or ?", remedy)
    host = None
    with suppress(ValueError):  # as a context, its text could show the password
        url.encode()
        parts = urlsplit(url)
        host, port = host_and_port(parts.netloc.rpartition("@")[2], default_port)
    if not host:
        raise InputError(subject, "has no valid host and port", f"Write {scheme}://HOST:PORT, with a port of 1-65535")
    pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
    parameters = {key: unquote(value) for key, _, value in pairs}
    if not (parameters.keys() <= set(allowed) and all(parameters.values())):
        remedy = f"Give values for any of {', '.join(allowed)}" if allowed else "Leave out the ? and what follows it"
        raise InputError(subject, "has an unknown or empty parameter", remedy)
    user, password = (unquote(text) if text else None for text in (parts.username, parts.password))
    return Address(scheme, host, port, user, password, unquote(parts.path).strip("/"), parameters)
