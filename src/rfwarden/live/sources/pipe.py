"""Samples on standard input."""

import io
import os
import select
import stat
from dataclasses import dataclass
from threading import Event

from rfwarden.core.errors import InputError
from rfwarden.live.sources.source import POLL_S, SILENCE_S, Framer, Outage, Reading, Source, StartupBacklog
from rfwarden.live.stdin import early_readers, enlarge_pipe
from rfwarden.recordings import Overrides

_NAME = "standard input"


@dataclass(kw_only=True)
class Pipe(Source):
    descriptor: int
    silence_s: float = SILENCE_S

    def read(self, stop: Event) -> Reading:
        framer, total, silent_s = Framer(self), 0, 0.0
        if early := early_readers.pop(self.descriptor, None):
            early.stop()
            torn = -early.dropped_bytes % self.sample_type.sample_bytes
            total = early.total_bytes - early.dropped_bytes - torn
            yield StartupBacklog(total, early.total_bytes, early.waited_s)
            while early.pieces:
                piece = early.pieces.popleft()
                yield from framer.copy(memoryview(piece)[torn:])
                torn = max(torn - len(piece), 0)
        # Unbuffered: a thread that waits inside sys.stdin holds a lock that the interpreter needs to exit.
        with io.FileIO(self.descriptor, closefd=False) as file:
            while not stop.is_set():
                count = self._fetch(file, framer.space())
                if count == 0:
                    if total < self.sample_type.sample_bytes:
                        raise InputError(self.name, "ended before the first sample", "Check the program that feeds it")
                    yield from framer.flush()
                    return
                if count is not None:
                    total, silent_s = total + count, 0.0
                    yield from framer.filled(count)
                elif (silent_s := silent_s + POLL_S) >= self.silence_s:
                    yield from framer.flush()
                    yield Outage("no samples are arriving", certain=False)

    def _fetch(self, file: io.FileIO, space: memoryview) -> int | None:
        try:
            if not select.select([file], [], [], POLL_S)[0]:
                return None
            return file.readinto(space)
        except OSError as error:
            raise InputError(
                self.name, f"cannot be read ({error.strerror})", "Check the program that feeds it"
            ) from error


def open_pipe(overrides: Overrides, descriptor: int = 0) -> Pipe:
    if overrides.sample_type is None or overrides.sample_rate_hz is None:
        flags = {"--rate": overrides.sample_rate_hz, "--format": overrides.format}
        raise InputError(
            _NAME,
            f"needs {' and '.join(flag for flag, value in flags.items() if value is None)}",
            "Give the radio's -s value as --rate, with --format ci8 for `hackrf_transfer -r -`, cu8 for `rtl_sdr -`, "
            "and cu8 for `rx_sdr -` (ci16 with -F CS16, cf32 with -F CF32)",
        )
    remedy = "Pipe a radio's samples into it, as in `rtl_sdr - | rfwarden watch - ...`"
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError as error:
        raise InputError(_NAME, "is closed", remedy) from error
    if os.isatty(descriptor):
        raise InputError(_NAME, "is a terminal", remedy)
    enlarge_pipe(descriptor)
    if early := early_readers.get(descriptor):
        early.bytes_per_s = overrides.sample_rate_hz * overrides.sample_type.sample_bytes
    return Pipe(
        name=_NAME,
        sample_rate_hz=overrides.sample_rate_hz,
        center_frequency_hz=overrides.center_frequency_hz,
        sample_type=overrides.sample_type,
        pace="reader" if stat.S_ISREG(mode) else "sender",
        descriptor=descriptor,
    )
