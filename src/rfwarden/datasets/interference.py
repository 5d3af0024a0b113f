"""Finding a site's steady interferers in its labelled recordings, and making its examples without them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.progress import silent
from rfwarden.datasets.cache import Cache, cached_examples
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.noisy_drone import Window
from rfwarden.datasets.radioml import Frame
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.dsp.interference import MOST_INTERFERERS, RECORDINGS_EACH, Interferer, periodograms, steady_interferers
from rfwarden.model.model import ModelSpec
from rfwarden.scan.pipeline import Stream

_MOST_SAMPLES = 1 << 22  # of one recording


@dataclass(frozen=True)
class SiteRecordings:
    """One site's recordings, with the other arguments of `cached_examples`."""

    items: Sequence[Labelled]
    spec: ModelSpec
    each: int
    seed: int
    store: Cache

    def interferers(self) -> tuple[Interferer, ...]:
        """Return the strongest steady interferers at each tuning and rate. A research set is from no one site."""
        tunings = defaultdict[tuple[float, float], dict[tuple[str, ...], list[Floats]]](lambda: defaultdict(list))
        for item in self.items:
            if isinstance(item.recording, Window | Frame):
                return ()
            stream = Stream.of(item.recording)
            spectra = tunings[stream.sample_rate_hz, (stream.tuning_at(0) or 0.0) + stream.offset_hz][item.labels]
            if len(spectra) < RECORDINGS_EACH:
                spectra.append(_first_periodograms(stream))
        found = [
            interferer
            for (rate_hz, middle_hz), by_label in tunings.items()
            for interferer in steady_interferers(
                [np.concatenate(each) for each in by_label.values()], rate_hz, middle_hz
            )
        ]
        return tuple(sorted(found, key=lambda each: -each.level_db)[:MOST_INTERFERERS])

    def examples(self, interferers: Sequence[Interferer]) -> ExampleSet:
        """Return the site's examples, with these interferers whitened."""
        return cached_examples(self.items, self.spec, self.each, self.seed, self.store, silent, None, interferers)[1]


def _first_periodograms(stream: Stream) -> Floats:
    """Return periodograms of the stream's beginning, up to its first gap or retune."""
    blocks, count, wanted = [np.empty(0, np.complex64)], 0, min([_MOST_SAMPLES, *stream.breaks[:1]])
    for block in stream.blocks:
        blocks.append(block)
        if (count := count + len(block)) >= wanted:
            break
    return periodograms(np.concatenate(blocks)[:wanted], stream.sample_rate_hz)
