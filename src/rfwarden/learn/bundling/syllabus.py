"""What each bundled model is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rfwarden import simulate as sim
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.learn.bundling.curriculum import Lesson, link_lesson, modulation_lesson


@dataclass(frozen=True)
class Syllabus:
    name: str
    lesson: Callable[[np.random.Generator], Lesson]
    front_end: BurstFrontEnd
    side_parts: int
    """How many of the signature's parts, from the first, the network also sees."""
    caution: Mapping[str, float]
    """For each label: how many times worse it is to give it to a stranger than to miss it."""
    drones: tuple[str, ...]
    harmless: tuple[str, ...]
    examples: int
    epochs: int


_DRONES = tuple(label for label, kind in sim.LINKS.items() if kind.is_drone)

SYLLABI = {
    "drones": Syllabus(
        name="drones",
        lesson=link_lesson,
        front_end=BurstFrontEnd(
            views=("spectrogram", "coherence", "quick-frequency"),
            # The last two serve the keyed remotes that users enrol.
            signature=(
                *("size", "shape", "amplitudes", "lines", "envelope", "frequency", "repeats"),
                *("strength", "context", "tones", "clocks", "prefix", "pulses", "framing"),
            ),
        ),
        side_parts=12,
        # A false drone wakes someone up, and a link that is really there soon sends again.
        caution={label: 4.0 if label in _DRONES else 1.0 for label in sim.LINKS},
        drones=_DRONES,
        harmless=tuple(label for label in sim.LINKS if label not in _DRONES),
        examples=72_000,
        epochs=6,
    ),
    "modulations": Syllabus(
        name="modulations",
        lesson=modulation_lesson,
        # Nothing here is measured in seconds or hertz, so every symbol rate looks the same.
        front_end=BurstFrontEnd(
            views=("spectrogram", "constellation", "powers"),
            signature=("shape", "amplitudes", "lines", "strength", "tones", "prefix", "symbols"),
        ),
        side_parts=7,
        caution=dict.fromkeys(sim.MODULATIONS, 0.5),
        drones=(),
        harmless=(),  # a modulation does not say who sends it
        examples=48_000,
        epochs=4,
    ),
}
