"""HOST:PORT, as sources, sinks, the console and a fleet all take it."""

import re
from urllib.parse import urlsplit


def host_and_port(text: str, default_port: int | None = None, lowest_port: int = 1) -> tuple[str, int]:
    """The host is in lower case, without IPv6's brackets. Callers word the ValueError: the text may hold a password."""
    parts = urlsplit(f"//{text}")
    host, port = parts.hostname or "", default_port if parts.port is None else parts.port
    is_host = re.fullmatch(rb"[\w.:%-]+", host.encode("idna")) and re.fullmatch(r"(\[.+\]|[^@\[\]]+)(:\d*)?", text)
    if not is_host or parts.netloc != text or "@" in text or port is None or port < lowest_port:
        raise ValueError("not HOST:PORT")
    return host, port
