"""The share of a live sensor's speed that an open console takes.

The sensor reads a scene from memory as fast as it can, by turns without a console and with one that is polled as a page
polls it. Its processor time leaves out the start and the page's own work. Polls are spaced in processor time, as they
would be for a sensor that keeps one core busy, so that other work on the machine does not add to their number.
"""

import math
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.interfaces import poll_console
from rfwarden.bench.sensing.scenes import named_scene, recorded
from rfwarden.live.sources.source import Chunk, Reading, Source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.recordings import Recording

_SCENES = (("typical", 20e6), ("quiet", 20e6), ("typical", 2.4e6), ("dense", 56e6))
_POLL_S = 0.25  # as the page does
_RUN_S, _TURNS = 1.5, 5


@dataclass(kw_only=True)
class _Repeated(Source):
    chunks: list[Chunk]

    def read(self, stop: threading.Event) -> Reading:
        yield from self.chunks


def console_cost(context: Context) -> Result:
    """Return, for each scene, the median processor time of a run without a console and of one with an open page."""
    scenes, rows = _SCENES[: context.size(1, len(_SCENES))], {}
    for done, (name, rate_hz) in enumerate(scenes):
        context.progress("Scenes", done, len(scenes))
        recording = recorded(context, named_scene(name, context.size(1, 8) * 1e6 / rate_hz, 1, rate_hz))
        once_s = min(_run(recording, 1, context.out, False)[0] for _ in range(context.size(1, 2)))  # loads the kernels
        repeats = context.size(1, math.ceil(_RUN_S / once_s))
        runs = [_run(recording, repeats, context.out, each) for each in (False, True) * context.size(1, _TURNS)]
        without_s, with_s = (median(seconds for seconds, _ in runs[first::2]) for first in (0, 1))
        rows[f"{name}, {rate_hz / 1e6:g} MS/s"] = {
            "signal_s": repeats * recording.duration_s,
            "without_s": without_s,
            "with_s": with_s,
            "polls": round(median(polls for _, polls in runs[1::2])),
            "lost_percent": round(100 * (1 - without_s / with_s), 1),
        }
    return {"scenes": rows}


def _run(recording: Recording, repeats: int, folder: Path, has_console: bool) -> tuple[float, int]:
    """Return the sensor's processor time, and the number of polls that it answered."""
    from rfwarden.console.server import serving

    centre_hz = recording.center_frequency_hz
    source = _Repeated(
        name="scene", sample_rate_hz=recording.sample_rate_hz, center_frequency_hz=centre_hz, pace="reader", chunks=[]
    )
    source.chunks = [Chunk.of(block, centre_hz) for block in recording.blocks(source.block_samples)] * repeats
    stop = threading.Event()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        watch = Watch(source, WatchOptions(home=home, waterfall=has_console))
        url = stack.enter_context(serving(watch.console_state, "127.0.0.1:0")) if has_console else None
        seen = poll_console(url, {}) if url else {}  # the server has then started
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(stop.set)
        began_s, page = time.process_time(), pool.submit(_page, url, seen, stop)
        for _ in watch.events():
            pass
        stop.set()
        page_s, polls = page.result()
        return time.process_time() - began_s - page_s, polls


def _page(url: str | None, seen: dict[str, object], stop: threading.Event) -> tuple[float, int]:
    """Poll any console until `stop`, and once after. Return this thread's processor time, and the number of polls."""
    began_s, polled_s, polls, is_last = time.thread_time(), time.process_time(), 0, False
    while url and not is_last:
        is_last = stop.wait(_POLL_S / 10)
        if is_last or time.process_time() >= polled_s + _POLL_S:
            seen, polled_s, polls = poll_console(url, seen), time.process_time(), polls + 1
    return time.thread_time() - began_s, polls
