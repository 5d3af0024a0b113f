"""A scripted source and a clock, for the tests of sources."""

from dataclasses import dataclass

from rfwarden.live.sources import Source
from rfwarden.live.sources.reader import Block
from rfwarden.recordings import Overrides
from rfwarden.recordings.sample_types import SIGMF_TYPES

TUNED = Overrides(center_frequency_hz=868e6)


class Time:
    """A clock, and a stop event whose waits only move that clock."""

    def __init__(self):
        self.now, self.waits = 0.0, []

    def __call__(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        self.waits.append(seconds)
        return False

    def is_set(self):
        return False


def next_block(reader):
    while not isinstance(item := reader.get(5), Block):
        assert item is not None
    return item


@dataclass(kw_only=True)
class Scripted(Source):
    script: object = ()

    def read(self, stop):
        yield from self.script


def scripted(script=(), rate_hz=819_200.0, stored="ci16", **more):
    return Scripted(
        name="fake",
        sample_rate_hz=rate_hz,
        center_frequency_hz=1e9,
        sample_type=SIGMF_TYPES[stored],
        script=script,
        **more,
    )
