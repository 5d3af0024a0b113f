"""The host and port of a network source."""

from rfwarden.core.address import host_and_port
from rfwarden.core.errors import InputError


def parse_address(text: str, default_port: int | None = None) -> tuple[str, int]:
    scheme, _, rest = text.partition("://")
    try:
        return host_and_port(rest.strip().rstrip("/"), default_port)
    except ValueError as error:
        form = "HOST:PORT" if default_port is None else "HOST or HOST:PORT"
        raise InputError(text, "is not an address", f"After {scheme}:// write {form}") from error
