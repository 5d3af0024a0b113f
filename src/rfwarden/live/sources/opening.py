"""From what the user typed to a source."""

from rfwarden.core.errors import InputError
from rfwarden.live.sources.pipe import open_pipe
from rfwarden.live.sources.real_valued import as_complex
from rfwarden.live.sources.replay import open_replay
from rfwarden.live.sources.rtl_tcp import open_rtl_tcp
from rfwarden.live.sources.source import Source
from rfwarden.live.sources.zeromq import open_zeromq
from rfwarden.recordings import Overrides


def open_source(text: str, overrides: Overrides, gain_db: float | None = None) -> Source:
    """Checks the settings. Nothing is connected or read until an intake starts."""
    scheme = text.partition("://")[0].lower() if "://" in text else None
    if scheme == "rtl_tcp":
        return _arranged(open_rtl_tcp(text, overrides, gain_db), overrides)
    if scheme not in (None, "zmq", "zmq+pull"):
        raise InputError(
            text,
            "is not a kind of source",
            "Use -, rtl_tcp://HOST[:PORT], zmq://HOST:PORT, zmq+pull://HOST:PORT, a recording or simulate",
        )
    if gain_db is not None:
        raise InputError("--gain", "only applies to rtl_tcp", "Set the gain in the program that runs the radio")
    if scheme is not None:
        return _arranged(open_zeromq(text, overrides, pull=scheme == "zmq+pull"), overrides)
    if text == "-":
        return _arranged(open_pipe(overrides), overrides)
    if text.partition(":")[0] == "simulate":
        # The simulator is slow to import.
        from rfwarden.live.sources.simulated import open_simulated

        return _arranged(open_simulated(text, overrides), overrides)
    return open_replay(text, overrides)


def _arranged(source: Source, overrides: Overrides) -> Source:
    """A stream has one channel, whose I and Q may be swapped."""
    overrides.channel_of(source.name, 1, source.sample_type)
    source.sample_type = overrides.oriented(source.name, source.sample_type)
    return as_complex(source)
