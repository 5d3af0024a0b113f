"""Reading a radio's pipe while the program loads.

`hackrf_transfer` quits once it has been blocked for a second, and loading takes longer. This module imports only the
standard library, so that the command can start it first.
"""

import contextlib
import fcntl
import os
import select
import stat
import sys
import threading
import time
from collections import deque

PIPE_BYTES = 1 << 20
"""The largest pipe buffer that Linux grants without privileges."""
SWITCH_INTERVAL_S = 0.0003
"""A reader needs the GIL twice for each pipeful, which lasts 4.7 ms at 56 MS/s. By default it waits 5 ms each time."""
_KEPT_BYTES = 32_000_000  # with the sample queue's half second, this fits in its 64 MB
_POLL_S = 0.02
# A radio is no faster than this, and its driver holds back no more: librtlsdr's buffers have 3.9 MB.
_RADIO_SPEED, _RADIO_BACKLOG_BYTES = 1.5, 4e6

early_readers: dict[int, "EarlyReader"] = {}
"""The running readers by file descriptor, until a source takes one over."""


class EarlyReader:
    """Buffers a pipe up to a limit. Past that a file is made to wait, and a radio loses its oldest samples."""

    def __init__(self, descriptor: int) -> None:
        self.bytes_per_s: float | None = None
        """The stream's rate, once the arguments are parsed. Until then a radio cannot be told from a file."""
        self.pieces: deque[bytes] = deque()
        self.total_bytes = self.dropped_bytes = 0
        self.waited_s = 0.0
        """The time spent waiting for the sender since its first byte."""
        self._descriptor = descriptor
        self._stop = threading.Event()
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        self._thread = threading.Thread(target=self._read, name="early reader", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _read(self) -> None:
        read_at = None
        while not self._stop.is_set():
            if self.total_bytes - self.dropped_bytes >= _KEPT_BYTES:
                if self._is_radio():
                    self.dropped_bytes += len(self.pieces.popleft())
                else:
                    self._stop.wait(_POLL_S)
                    read_at = None
            elif select.select([self._descriptor], [], [], _POLL_S)[0]:
                if not (piece := os.read(self._descriptor, PIPE_BYTES)):
                    return
                # If the pipe was full, it was the sender that waited.
                if read_at is not None and len(piece) < PIPE_BYTES:
                    self.waited_s += time.monotonic() - read_at
                read_at = time.monotonic()
                self.pieces.append(piece)
                self.total_bytes += len(piece)

    def _is_radio(self) -> bool:
        return self.total_bytes - _RADIO_BACKLOG_BYTES <= _RADIO_SPEED * (self.bytes_per_s or 0) * self.waited_s


def read_early(descriptor: int = 0) -> None:
    """Start to read, if the descriptor is a pipe."""
    with contextlib.suppress(OSError):  # the source reports a descriptor that is closed
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            enlarge_pipe(descriptor)
            early_readers[descriptor] = EarlyReader(descriptor)


def enlarge_pipe(descriptor: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
