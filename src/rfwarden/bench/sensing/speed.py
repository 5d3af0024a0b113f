"""The speed of a scan, beside a bare FFT and the LSNet paper's method, and the cost of one burst.

The data is simulated. Run these on a quiet machine.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import fft

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.scenes import RATE_HZ, SCENES, named_scene, recorded
from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Samples
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, window_example
from rfwarden.identity.decoder import Decoder
from rfwarden.model.file import open_model
from rfwarden.model.network import Network, weight_shapes
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Recording
from rfwarden.scan.decoding import DECODERS
from rfwarden.scan.inference import BATCH
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.scan.tracking import Tracker
from rfwarden.simulate.baseband import band_noise, gaussian_noise

_TRIALS = 3


def speed(context: Context) -> Result:
    """Measure millions of samples a second from ci16 files: the median of three runs, without start-up.

    The methods take turns, so that a change in the machine's speed leaves their ratios alone.
    """
    recogniser, network, result = Recogniser(open_model("drones")), _paper_network(), {}
    for done, name in enumerate(SCENES):
        context.progress("Scenes", done, len(SCENES))
        recording = recorded(context, named_scene(name, context.size(5, 500) / 1000))
        bursts, passes = time_engine([recording], recogniser)[1], context.size(1, 4)  # this also loads the kernels
        runs = [
            (
                passes * recording.samples / time_engine([recording] * passes, recogniser)[0] / 1e6,
                passes * recording.samples / time_engine([recording] * passes, recogniser, ())[0] / 1e6,
                _rate(recording, partial(_classify_every_window, network)),
                _rate(recording, _bare_fft),
            )
            for _ in range(context.size(1, _TRIALS))
        ]
        ours, undecoded, paper, bare_fft = np.median(runs, axis=0).tolist()
        result[name] = {"bursts_per_s": bursts / recording.duration_s, "ours": ours, "paper": paper}
        result[name] |= {"bare_fft": bare_fft, "over_paper": ours / paper, "over_bare_fft": ours / bare_fft}
        result[name]["decoding_percent"] = 100 * (1 - ours / undecoded)
    short = recorded(context, sim.busy_scene(1, duration_s=0.02)).path
    return result | {"cold_scan_s": float(np.median([_cold_scan_s(short) for _ in range(context.size(1, 5))]))}


def time_engine(
    recordings: Sequence[Recording], recogniser: Recogniser, decoders: Sequence[Decoder] = DECODERS
) -> tuple[float, int]:
    """Return the seconds to read, detect, decode, classify and track recordings as one stream, and their bursts."""
    stream = Stream(chain.from_iterable(each.blocks() for each in recordings), recordings[0].sample_rate_hz)
    began = time.perf_counter()
    bursts = sum(1 for _ in map(Tracker().add, scan_stream(stream, recogniser, decoders)))
    return time.perf_counter() - began, bursts


def _rate(recording: Recording, method: Callable[[Iterable[Samples]], None]) -> float:
    began = time.perf_counter()
    method(recording.blocks())
    return recording.samples / (time.perf_counter() - began) / 1e6


def _bare_fft(blocks: Iterable[Samples]) -> None:
    """Compute power spectra with no window, on one core, in pieces that stay in the cache."""
    for block in blocks:
        for piece in block[: len(block) >> 15 << 15].reshape(-1, 32, 1024):
            power = np.abs(fft.fft(piece, overwrite_x=True))
            power *= power


def _paper_network() -> Network:
    """Return the paper's network with random weights, on which its speed does not depend."""
    rng = np.random.default_rng(0)
    weights = {
        name: rng.uniform(0.01, 0.1, shape).astype(np.float32)
        for name, shape in weight_shapes(Architecture(), 7).items()
    }
    return Network(Architecture(), weights)


def _classify_every_window(network: Network, blocks: Iterable[Samples]) -> None:
    """Run the network on every window, as the paper does. Each of two cores takes whole blocks."""

    def classify(block: Samples) -> None:
        windows = block[: len(block) // WINDOW_SAMPLES * WINDOW_SAMPLES].reshape(-1, WINDOW_SAMPLES)
        if len(windows):
            network.run(np.stack([window_example(each).image for each in windows]))

    with ThreadPoolExecutor(2) as cores:
        list(cores.map(classify, blocks))


def _cold_scan_s(path: Path) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rfwarden", "scan", path], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def burst_cost(context: Context) -> Result:
    """Measure the median milliseconds of one core to down-convert, extract features of and classify a 1 ms burst.

    `batched` is its share of a batch of the size that a scan uses, and `alone` is a burst with no others.
    """
    rng = np.random.default_rng(3)
    recogniser = Recogniser(open_model("drones"))
    front_end = recogniser.model.manifest.front_end
    assert isinstance(front_end, BurstFrontEnd)
    costs: Result = {"batched": {}, "alone": {}}
    for width_hz in (0.3e6, 1e6, 2e6, 9e6, 18e6):
        samples, width = gaussian_noise(rng, 1 << 19), width_hz / RATE_HZ
        samples[200_000:256_000] += band_noise(rng, 56_000, width, 0.2) * (100 * width) ** 0.5
        stream = Stream([samples], RATE_HZ)
        segment = max(chain.from_iterable(stream.segments()), key=lambda each: each.burst.energy)
        for name, count in (("batched", BATCH), ("alone", 1)):
            times_s = []
            for _ in range(context.size(2, 60)):
                began = time.thread_time()
                examples = [front_end.example(stream.measure(segment)[1]) for _ in range(count)]
                recogniser.verdicts(recogniser.features(examples))
                times_s.append((time.thread_time() - began) / count)
            costs[name][f"{width_hz / 1e6:g} MHz"] = round(1e3 * float(np.median(times_s)), 2)
    return costs
