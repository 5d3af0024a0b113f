"""The recipe of each bundled model, and the corpus of labelled examples that it gives.

Simulated scenes go through the real detector, and each burst is labelled from the scene's ground truth. The corpus is
made in cached shards, on all cores, so that an interrupted build resumes.
"""

import hashlib
import multiprocessing
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rfwarden import simulate as sim
from rfwarden.core.arrays import Flags, Floats
from rfwarden.core.progress import Progress
from rfwarden.datasets.cache import Cache, source_digest
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example
from rfwarden.learn.pretrain.scenes import SceneSample, link_scene, modulation_scene
from rfwarden.scan.pipeline import Stream
from rfwarden.simulate.choices import log_uniform

_SHARD = 1000  # examples
_HELD_OUT_EVERY = 12  # shards
_MOST_BACKGROUND = 4  # examples from one scene
_MORE_PIECES = 3  # of each continuous signal
_PIECE_S = (5e-3, 1.0)  # from the end of a recording to the detector's longest stride


@dataclass(frozen=True)
class PretrainRecipe:
    """What one bundled model is trained on, and for how long."""

    name: str
    draw_scene: Callable[[np.random.Generator], SceneSample]
    front_end: BurstFrontEnd
    side_parts: int
    """How many of the feature vector's parts, from the first, the network takes as side inputs."""
    cost_ratios: Mapping[str, float]
    """For each label, the cost of giving it to an unknown emitter over the cost of missing it."""
    drones: tuple[str, ...]
    harmless: tuple[str, ...]
    examples: int
    epochs: int


PRETRAIN_RECIPES = {
    "drones": PretrainRecipe(
        name="drones",
        draw_scene=link_scene,
        front_end=BurstFrontEnd(
            views=("spectrogram", "coherence", "quick-frequency"),
            # The last two serve the keyed remotes that users enrol.
            parts=(
                *("size", "shape", "amplitudes", "lines", "envelope", "frequency", "repeats"),
                *("strength", "context", "tones", "clocks", "prefix", "pulses", "framing"),
            ),
        ),
        side_parts=12,
        # A false drone wakes someone up, and a link that is really there soon sends again.
        cost_ratios={label: 4.0 if label in sim.DRONE_LINKS else 1.0 for label in sim.LINKS},
        drones=tuple(sim.DRONE_LINKS),
        harmless=tuple(label for label in sim.LINKS if label not in sim.DRONE_LINKS),
        examples=288_000,
        epochs=2,
    ),
    "modulations": PretrainRecipe(
        name="modulations",
        draw_scene=modulation_scene,
        # Nothing here is measured in seconds or hertz, so every symbol rate looks the same.
        front_end=BurstFrontEnd(
            views=("spectrogram", "constellation", "powers"),
            parts=("shape", "amplitudes", "lines", "strength", "tones", "prefix", "symbols"),
        ),
        side_parts=7,
        # OFDM with a short prefix or few symbols is like noise, which has no modulation.
        cost_ratios=dict.fromkeys(sim.MODULATIONS, 0.5) | {"ofdm": 3.0},
        drones=(),
        harmless=(),  # a modulation does not say who sends it
        examples=192_000,
        epochs=1,
    ),
}


@dataclass(frozen=True)
class Corpus:
    """Labelled examples. Each array has one row for each."""

    images: Floats
    features: Floats
    snrs_db: Floats
    labels: NDArray[np.str_]
    """Empty for background: unknown emitters, and fragments of signals."""
    modes: NDArray[np.str_]
    sources: NDArray[np.str_]
    """The emitter that the burst came from, also where it is only a fragment."""
    held_out: Flags


def corpus(recipe: PretrainRecipe, examples: int, store: Cache, progress: Progress) -> Corpus:
    """Return about `examples` examples, from the cache where it has them.

    A smaller corpus is the beginning of a larger one. Whole shards are held out, so no scene is on both sides.
    """
    size, shards = min(_SHARD, examples // 2), []
    total, key = examples // size, corpus_key(recipe)
    keys = [f"{key}-{size}-{index}" for index in range(total)]
    writers = [partial(_write_shard, recipe, index, size) for index in range(total)]
    progress("Simulating", 0, total)
    # The simulator is limited by the GIL. A forked process would inherit the locks of this one's threads.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for folder in pool.map(store.entry, keys, writers):
            shards.append([np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(Corpus)])
            progress("Simulating", len(shards), total)
    return Corpus(*map(np.concatenate, zip(*shards, strict=True)))


def corpus_key(recipe: PretrainRecipe) -> str:
    """Return a name that changes with the recipe's front end and with the code that makes its examples."""
    code = source_digest("dsp/**/*.py", "simulate/**/*.py", "scan/pipeline.py", "**/scenes.py", "**/corpus.py")
    return f"{recipe.name}-{hashlib.sha256((code + recipe.front_end.model_dump_json()).encode()).hexdigest()[:16]}"


def _write_shard(recipe: PretrainRecipe, index: int, size: int, folder: Path) -> None:
    rng = np.random.default_rng([zlib.crc32(recipe.name.encode()), index])
    scenes = (recipe.draw_scene(rng) for _ in count())
    labelled = (each for scene in scenes for each in label_bursts(scene, recipe.front_end, recipe.cost_ratios, rng))
    rows = [
        (e.image.astype(np.float16), e.features, e.snr_db, *names, index % _HELD_OUT_EVERY == 1)
        for e, names in islice(labelled, size)
    ]
    for field, column in zip(fields(Corpus), zip(*rows, strict=True), strict=True):
        np.save(folder / f"{field.name}.npy", np.array(column))


def label_bursts(
    sample: SceneSample, front_end: BurstFrontEnd, labels: Collection[str], rng: np.random.Generator
) -> Iterator[tuple[Example, tuple[str, str, str]]]:
    """Yield an example of each detected burst, with its label, mode and source. Background has no label or mode."""
    stream = Stream([sample.samples], sample.sample_rate_hz)
    segments = [segment for detected in stream.segments() for segment in detected]
    background = 0
    for index in rng.permutation(len(segments)):
        segment = segments[index]
        burst, baseband = stream.measure(segment)
        # The detector's box is too wide for a burst of a few bins, and the measured one can be off in a collision.
        truth = _source_packet(burst, sample) or _source_packet(segment.burst, sample)
        if truth and truth.label in labels:
            # Pieces have prototypes of their own, as they are far longer than a burst.
            names = truth.label, truth.mode + " piece" * segment.context.continuous, truth.label
        elif segment.context.continuous or (background := background + 1) <= _MOST_BACKGROUND:
            names = "", "", max(sample.truth, key=burst.iou).label if sample.truth else ""
        else:
            continue
        yield front_end.example(baseband), names
        for piece in _other_pieces(segment, sample, rng):
            yield front_end.example(stream.measure(piece)[1]), names


def _other_pieces(segment: BurstSegment, sample: SceneSample, rng: np.random.Generator) -> Iterator[BurstSegment]:
    """Yield further pieces of a continuous signal, each with another sample of its IQ and another length.

    A piece's length is that of the detector's stride and says nothing of the signal, so it is drawn and not simulated.
    """
    first, count = round(segment.burst.start_s * sample.sample_rate_hz), len(segment.samples)
    last = min(round(segment.burst.end_s * sample.sample_rate_hz), len(sample.samples)) - count
    if segment.context.continuous and last - first >= count:
        for start in rng.integers(first, last, _MORE_PIECES):
            burst = replace(segment.burst, duration_s=log_uniform(rng, *_PIECE_S))
            yield replace(segment, burst=burst, samples=sample.samples[start : start + count])


def _source_packet(burst: Burst, sample: SceneSample) -> sim.Truth | None:
    """Return the packet that the burst is, or is a fair part of."""
    truth = max(sample.truth, key=burst.iou, default=None)
    if truth is None or burst.iou(truth) >= 0.4:
        return truth
    inside = burst.overlap(truth) > 0.7 * burst.duration_s * burst.bandwidth_hz
    # The box of a faint or peaked spectrum holds only its top.
    fair = burst.bandwidth_hz > 0.2 * truth.bandwidth_hz and burst.iou(truth) > 0.12
    # In noise, video breaks into strips at its commonest brightnesses. Each still repeats at the line rate.
    fair |= truth.label == "fpv-analog" and burst.duration_s > 0.5 * truth.duration_s and burst.iou(truth) > 0.03
    # A piece of a continuous signal is as long as a stride, however long the recording.
    is_piece = truth.label in ("fpv-analog", "lte") and burst.duration_s > _PIECE_S[0]
    fair |= is_piece and burst.bandwidth_hz > 0.2 * truth.bandwidth_hz
    return truth if inside and fair else None
