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
from rfwarden.dsp.front_end import BurstFrontEnd, Example
from rfwarden.dsp.snippet import Baseband, Snippet, to_baseband
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.stream import refined

Cut = tuple[Burst, Snippet]
Batch = tuple[list[Burst], list[Features]]
"""The bursts, and their features for each of the recogniser's members."""


def describe(cuts: Sequence[Cut], sample_rate_hz: float, recogniser: Recogniser) -> Batch:
    basebands = [to_baseband(snippet) for _, snippet in cuts]
    bursts = [refined(burst, baseband, sample_rate_hz) for (burst, _), baseband in zip(cuts, basebands, strict=True)]
    return bursts, member_features(basebands, recogniser)


def member_features(basebands: Sequence[Baseband], recogniser: Recogniser) -> list[Features]:
    """Return the bursts' features for each of the recogniser's members. A front end that two share runs once."""
    examples, features = dict[BurstFrontEnd, list[Example]](), []
    for member in recogniser.members:
        front_end = member.model.manifest.front_end
        assert isinstance(front_end, BurstFrontEnd)
        if front_end not in examples:
            examples[front_end] = [front_end.example(baseband) for baseband in basebands]
        features.append(member.features(examples[front_end]))
    return features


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
        self._recogniser: Recogniser | None = None

    def describe(self, cuts: Sequence[Cut], sample_rate_hz: float, recogniser: Recogniser) -> Batch | None:
        """None if the process has ended."""
        assert self._process.stdin and self._process.stdout
        models = [] if recogniser is self._recogniser else [each.model for each in recogniser.members]
        try:
            self._process.stdin.write(pickle.dumps((models, cuts, sample_rate_hz)))
            self._process.stdin.flush()
            self._recogniser = recogniser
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
            models, cuts, sample_rate_hz = pickle.load(sys.stdin.buffer)
            if models:
                recogniser = Recogniser(models[0], *map(Recogniser, models[1:]))
            sys.stdout.buffer.write(pickle.dumps(describe(cuts, sample_rate_hz, recogniser) if cuts else ()))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _assist()
