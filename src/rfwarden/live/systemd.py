"""A sensor as a systemd service: its unit, and the notifications of sd_notify(3) that feed the unit's watchdog."""

import math
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.live.events import Health
from rfwarden.live.sinks import sink_file
from rfwarden.model.file import BUNDLED
from rfwarden.storage import home_path

if TYPE_CHECKING:
    from rfwarden.live.config import SensorConfig

_EVERY_S = 5.0  # also how late `systemctl status` may show a trouble
_STATUS_CHARACTERS = 500  # systemd drops a message of over 4,096 bytes

_UNIT = """\
[Unit]
Description=rfwarden RF sensor
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
ExecStart={command}
SyslogIdentifier=rfwarden
Environment={data_home} NUMBA_CACHE_DIR=%C/rfwarden
EnvironmentFile=-/etc/default/rfwarden
CacheDirectory=rfwarden
# The first start compiles the signal processing, which takes minutes on a small computer.
TimeoutStartSec=15min
WatchdogSec=2min
Restart=on-failure
RestartSec=10s

# USB radios rule out PrivateDevices and ProtectClock, and need AF_NETLINK. Numba rules out MemoryDenyWriteExecute.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={writable}
PrivateTmp=yes
NoNewPrivileges=yes
CapabilityBoundingSet=
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictSUIDSGID=yes
LockPersonality=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def service_unit(path: Path, config: "SensorConfig", user: str) -> str:
    """Return a unit that runs this installation with the configuration at `path`, and with this user's home folder."""
    if not config.sources or any(each.device == "-" for each in config.sources):
        cause = "has a source that reads a pipe, which a service lacks" if config.sources else "has no source"
        raise InputError(path, cause, 'Give a [[source]] such as device = "soapy:driver=hackrf"')
    options = config.options
    writable = [home_path(options.home), *(file.parent for file in map(sink_file, options.sinks) if file)]
    if config.console and options.model not in BUNDLED:  # naming an emitter writes to the model
        writable.append(Path(options.model).parent)
    arguments = ("-P", "-m", "rfwarden", "watch", "--config", str(path.absolute()))
    return _UNIT.format(
        user=user,
        command=" ".join([_quoted(sys.executable), *(_quoted(each).replace("$", "$$") for each in arguments)]),
        data_home=_quoted(f"XDG_DATA_HOME={home_path(None).parent}"),
        writable=" ".join(dict.fromkeys(_quoted(os.path.realpath(each)) for each in writable)),
    )


def _quoted(word: str) -> str:
    """Return one word of a unit's line, as systemd.syntax(7) has it. Not every setting there knows escapes."""
    if not word.isprintable() or set(word) & set('"\\'):
        raise InputError(word, "has a quote, a backslash or a control character, which no unit can hold", "Rename it")
    word = word.replace("%", "%%")
    return f'"{word}"' if set(word) & set(" ';") else word


class Notifier:
    """Tells systemd that the sensor is ready, and that it lives. Outside a service it does nothing.

    The sensor lives while its loop calls `beat` and the stream's clock runs, which it also does while a radio is
    unplugged. So a loop or a driver that hangs is restarted, and a trouble is not.
    """

    def __init__(self, health: Callable[[], Health], clock: Callable[[], float] = time.monotonic) -> None:
        self._health, self._clock = health, clock
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._every_s = min(_EVERY_S, float(os.environ.get("WATCHDOG_USEC", math.inf)) / 1e6 / 4)
        self._sent_at = -math.inf
        self._stream_s: float | None = None

    def beat(self) -> None:
        """Take note that the sensing loop has come round."""
        if not self._address or self._clock() - self._sent_at < self._every_s:
            return
        self._sent_at, health = self._clock(), self._health()
        status = printable(" ".join(health.troubles) or f"Watching {health.source}")[:_STATUS_CHARACTERS]
        # The clock starts at the first sample. A source that has never given one reports that as a trouble.
        lives = health.stream_s != self._stream_s or (not health.stream_s and bool(health.troubles))
        self._send("READY=1\n" * (self._stream_s is None) + "WATCHDOG=1\n" * lives + f"STATUS={status}")
        self._stream_s = health.stream_s

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)  # a busy systemd must not hold up sensing
                sender.sendto(message.encode(), self._address)
