"""A source of real samples as one of IQ, as `Stream.of` does for a recording."""

from contextlib import closing
from dataclasses import dataclass, replace
from threading import Event

import numpy as np

from rfwarden.dsp.analytic import RealToComplex
from rfwarden.live.sources.cutter import Cutter
from rfwarden.live.sources.source import Backlog, Chunk, Missing, Reading, Source


@dataclass(kw_only=True)
class RealValued(Source):
    inner: Source

    def read(self, stop: Event) -> Reading:
        converter, cutter, stored = RealToComplex(), Cutter(self), self.inner.sample_type
        with closing(self.inner.read(stop)) as items:
            for item in items:
                if isinstance(item, Chunk):
                    # The intake deals with what is not finite.
                    with np.errstate(invalid="ignore", over="ignore"):
                        samples = converter.feed(stored.samples(stored.values(item.raw)))
                    for chunk in cutter.copy(samples.view(np.uint8).data):
                        yield replace(chunk, leftover=item.leftover)
                elif isinstance(item, Backlog):
                    scale = self.sample_type.sample_bytes / (2 * stored.sample_bytes)
                    yield Backlog(round(item.kept_bytes * scale), round(item.sent_bytes * scale), item.waited_s)
                else:
                    yield from cutter.flush()
                    yield Missing(item.samples // 2) if isinstance(item, Missing) else item
        yield from cutter.copy(converter.finish().view(np.uint8).data)
        yield from cutter.flush()


def as_complex(source: Source) -> Source:
    if not source.sample_type.is_real:
        return source
    return RealValued(
        name=source.name,
        sample_rate_hz=source.sample_rate_hz / 2,
        center_frequency_hz=source.center_frequency_hz,
        offset_hz=source.sample_rate_hz / 4,
        pace=source.pace,
        inner=source,
    )
