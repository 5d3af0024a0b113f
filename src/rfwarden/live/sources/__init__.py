"""Where a live sensor's samples come from. `open_source` picks the module for a kind of source.

`source` has the interface that they share, and `radio` that of those that can be tuned. `reader` runs a source in a
thread, and `flow_control` decides what it queues and keeps the stream's clock. To add a source, subclass `Source` or
`Radio`, and add its scheme to `open_source`.
"""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.dsp.features.downconversion import RealToComplex
from rfwarden.live.sources.gain import parse_gain
from rfwarden.live.sources.pipe import open_pipe
from rfwarden.live.sources.playback import open_replay
from rfwarden.live.sources.rtl_tcp import open_rtl_tcp
from rfwarden.live.sources.simulated import open_simulated
from rfwarden.live.sources.soapy import open_soapy
from rfwarden.live.sources.source import Chunk, Framer, Missing, Reading, Source, StartupBacklog
from rfwarden.live.sources.zeromq import open_zeromq
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.recordings.sigmf import complete_stem

__all__ = ["SOURCE_KINDS", "Source", "check_exists", "is_live", "open_source"]

SOURCE_KINDS = "soapy:driver=NAME, rtl_tcp://HOST[:PORT], zmq[+pull]://HOST:PORT, -, simulate or a recording"


def open_source(text: str, overrides: Overrides = NO_OVERRIDES, gain: float | str | None = None) -> Source:
    """Check the settings and return the source that `text` names. Nothing is read yet.

    `gain` is in dB, or gives a SoapySDR radio's elements as in `LNA=32,VGA=20`. Such a radio is opened at once.

    >>> source = open_source("rtl_tcp://127.0.0.1", Overrides(center_frequency_hz=868e6))
    >>> source.sample_rate_hz, source.sample_type.name
    (2048000.0, 'cu8')
    """
    scheme = text.partition("://")[0].lower() if "://" in text else None
    if text.partition(":")[0].lower() == "soapy":
        return open_soapy(text, overrides, parse_gain(gain))
    if scheme == "rtl_tcp":
        return _as_iq(open_rtl_tcp(text, overrides, parse_gain(gain)), overrides)
    if scheme not in (None, "zmq", "zmq+pull"):
        raise InputError(text, "is not a kind of source", f"Give {SOURCE_KINDS}")
    check_exists(text)
    if gain is not None:
        raise InputError(
            "--gain", "only applies to rtl_tcp and soapy", "Set the gain in the program that runs the radio"
        )
    if scheme is not None:
        return _as_iq(open_zeromq(text, overrides, pull=scheme == "zmq+pull"), overrides)
    if text == "-":
        return _as_iq(open_pipe(overrides), overrides)
    if text.partition(":")[0] == "simulate":
        return _as_iq(open_simulated(text, overrides), overrides)
    return open_replay(text, overrides)


def is_live(text: str) -> bool:
    """Whether `text` names a stream, and not a recording."""
    return text == "-" or "://" in text or text.partition(":")[0].lower() in ("soapy", "simulate")


def check_exists(text: str) -> None:
    """Refuse what names neither a stream nor a file, such as a radio's bare name."""
    if not (is_live(text) or os.path.lexists(complete_stem(Path(text)))):
        raise InputError(text, "does not exist, so it is neither a radio nor a recording", f"Give {SOURCE_KINDS}")


def _as_iq(source: Source, overrides: Overrides) -> Source:
    """Apply --channel and --swap-iq to a stream, which has one channel, and convert real samples to IQ."""
    overrides.channel_of(source.name, 1, source.sample_type)
    source.sample_type = overrides.oriented(source.name, source.sample_type)
    return as_complex(source)


@dataclass(kw_only=True)
class _RealToComplexSource(Source):
    """A source of real samples as one of IQ at half the rate, as `Stream.of` does for a recording."""

    inner: Source

    def read(self, stop: Event) -> Reading:
        converter, framer, stored = RealToComplex(), Framer(self), self.inner.sample_type
        with closing(self.inner.read(stop)) as items:
            for item in items:
                if isinstance(item, Chunk):
                    # Flow control deals with samples that are not finite.
                    with np.errstate(invalid="ignore", over="ignore"):
                        samples = converter.feed(stored.samples(stored.values(item.raw)))
                    for chunk in framer.copy(samples.view(np.uint8).data):
                        yield replace(chunk, leftover=item.leftover)
                elif isinstance(item, StartupBacklog):
                    scale = self.sample_type.sample_bytes / (2 * stored.sample_bytes)
                    yield StartupBacklog(round(item.kept_bytes * scale), round(item.sent_bytes * scale), item.waited_s)
                else:
                    yield from framer.flush()
                    yield Missing(item.samples // 2) if isinstance(item, Missing) else item
        yield from framer.copy(converter.finish().view(np.uint8).data)
        yield from framer.flush()


def as_complex(source: Source) -> Source:
    if not source.sample_type.is_real:
        return source
    return _RealToComplexSource(
        name=source.name,
        sample_rate_hz=source.sample_rate_hz / 2,
        center_frequency_hz=source.center_frequency_hz,
        offset_hz=source.sample_rate_hz / 4,
        pace=source.pace,
        inner=source,
    )
