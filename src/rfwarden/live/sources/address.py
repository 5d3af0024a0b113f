"""The host and port of a network source."""

from urllib.parse import urlsplit

from rfwarden.core.errors import InputError


def parse_address(text: str, default_port: int | None = None) -> tuple[str, int]:
    form = "HOST:PORT" if default_port is None else "HOST or HOST:PORT"
    refusal = InputError(text, "is not an address", f"After {text.partition('://')[0]}:// write {form}")
    try:
        # urlsplit takes no scheme with an underscore.
        parts = urlsplit("//" + text.partition("://")[2])
        host, port = parts.hostname, default_port if parts.port is None else parts.port
        (host or "").encode("idna")
    except ValueError as error:
        raise refusal from error
    if not host or not port or parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise refusal
    return host, port
