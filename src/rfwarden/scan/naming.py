"""From cut-out bursts to their features, in this process or in a second one.

Naming a burst is many small steps that hold Python's lock, so a thread gains little and a process gains a core.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from rfwarden.core.burst import Burst
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.dsp.snippet import Snippet, to_baseband
from rfwarden.model.gallery import Features
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.stream import refined

Cut = tuple[Burst, Snippet]
Batch = tuple[list[Burst], Features]


def describe(cuts: Sequence[Cut], sample_rate_hz: float, recogniser: Recogniser) -> Batch:
    front_end, basebands = recogniser.model.manifest.front_end, [to_baseband(snippet) for _, snippet in cuts]
    assert isinstance(front_end, BurstFrontEnd)
    bursts = [refined(burst, baseband, sample_rate_hz) for (burst, _), baseband in zip(cuts, basebands, strict=True)]
    return bursts, recogniser.features([front_end.example(baseband) for baseband in basebands])


class Assistant:
    """A process that runs `describe`. It is our own child, so pickles are safe. It ends when its input does."""

    def __init__(self) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a session of its own, so that Ctrl-C reaches only its parent.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._model: Model | None = None

    def describe(self, cuts: Sequence[Cut], sample_rate_hz: float, model: Model) -> Batch | None:
        """None if the process has ended."""
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps((None if model is self._model else model, cuts, sample_rate_hz)))
            self._process.stdin.flush()
            self._model = model
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def stop(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            self.stop()


def _assist() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            model, cuts, sample_rate_hz = pickle.load(sys.stdin.buffer)
            if model:
                recogniser = Recogniser(model)
            sys.stdout.buffer.write(pickle.dumps(describe(cuts, sample_rate_hz, recogniser) if cuts else ()))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _assist()
