"""Who can reach the console: the address that it listens on, and the token that guards it.

The token is one line of text in the home folder, so that open pages and bookmarks outlive a restart.
"""

import hmac
import ipaddress
import os
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.text import host_and_port
from rfwarden.storage import home_folder, home_path

_OPTION = "--console-address"
_FOLDER, _FILE = "console", "token"
_TOKEN = re.compile(r"[\w-]{16,256}", re.ASCII)
_REPLACE = "Make a new one with `rfwarden console --new-token`"


class Token:
    """The token of a home's consoles. Its file is read at each request, so a new token holds at once."""

    def __init__(self, home: Path | None) -> None:
        self._home, self.path = home, home_path(home) / _FOLDER / _FILE
        self.unsaved: str | None = None
        """This run's token, if the file could not be written."""

    def read(self) -> str:
        """Return the token, which is made if there is none."""
        try:
            text = self.path.read_text("utf-8-sig").strip()
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o600)
        except FileNotFoundError:
            return self.unsaved or self.replace()
        except OSError as error:
            raise InputError(self.path, f"cannot be read ({error.strerror})", "Run as the sensor's user") from error
        except ValueError as error:
            raise InputError(self.path, "is not UTF-8 text", _REPLACE) from error
        if not _TOKEN.fullmatch(text):
            raise InputError(self.path, "does not hold 16 to 256 letters, digits, - and _", _REPLACE)
        return text

    def replace(self) -> str:
        """Store a new token and return it. Pages that have the old one are refused from then on."""
        token = _new_token()
        home_folder(self._home, _FOLDER)
        with replacing(self.path, secret=True) as file:
            file.write(f"{token}\n".encode())
        return token

    def for_run(self) -> str:
        """Return the token to start with. A full disk does not stop the sensor, which then has one of its own."""
        try:
            return self.read()
        except InputError:
            if os.path.lexists(self.path):
                raise
            self.unsaved = _new_token()
            return self.unsaved

    def admits(self, authorization: str) -> bool:
        """Return whether an Authorization header has the token. A damaged file admits nobody."""
        try:
            return hmac.compare_digest(authorization.encode(), f"Bearer {self.read()}".encode())
        except InputError:
            return False


def _new_token() -> str:
    return secrets.token_urlsafe(24)


def parse_address(address: str) -> tuple[str, int]:
    try:
        return host_and_port(address, lowest_port=0)
    except ValueError as error:
        raise InputError(_OPTION, f"{address!r} is not an address", "Give HOST:PORT, such as 127.0.0.1:8765") from error


def listen(address: str) -> socket.socket:
    host, port = parse_address(address)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        remedy = "Give an address of this machine and a free port, or port 0 for any"
        raise InputError(_OPTION, f"cannot listen on {address} ({reason})", remedy) from error


def page_url(host: str, port: int, token: str) -> str:
    """Return the address that opens the console. The token is its fragment, which a browser never sends by itself.

    >>> page_url("0.0.0.0", 8765, "TOKEN"), page_url("::", 80, "TOKEN")
    ('http://127.0.0.1:8765/#TOKEN', 'http://[::1]:80/#TOKEN')
    """
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            host = "::1" if ":" in host else "127.0.0.1"
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/#{token}"
