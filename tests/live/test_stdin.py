import os
import sys
import threading
import time

import numpy as np
import pytest

from rfwarden.core.errors import InputError
from rfwarden.live import stdin
from rfwarden.live.events import Notice
from rfwarden.live.sources.pipe import open_pipe
from rfwarden.live.sources.reader import Block, SampleReader
from rfwarden.recordings import Overrides

SAMPLES = (0.01 * np.random.default_rng(0).standard_normal(2_000_000)).astype(np.float32).view(np.complex64)


@pytest.fixture
def pipe(monkeypatch):
    monkeypatch.setattr(stdin, "_KEPT_BYTES", 1_500_000)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    reader, writer = os.pipe()
    stdin.read_early(reader)
    with os.fdopen(writer, "wb") as file:
        yield reader, file
    os.close(reader)


def read_all(source):
    items = []
    with SampleReader(source) as samples_in, pytest.raises((EOFError, InputError)) as end:
        while True:
            items.append(samples_in.get(60))
    samples = np.concatenate([each.samples for each in items if isinstance(each, Block)])
    return samples, [(each.topic, each.trouble) for each in items if isinstance(each, Notice)], end.value


def test_a_radio_is_never_blocked_while_the_program_loads_and_its_end_is_trouble(pipe):
    reader, file = pipe
    source, data = open_pipe(Overrides("cf32", 2e6), reader), SAMPLES.tobytes()
    for start in range(0, len(data), 160_001):  # far more than the pipe and the reader hold, in torn samples
        file.write(data[start : start + 160_001])
        time.sleep(0.01)
    file.close()
    samples, notices, end = read_all(source)
    assert len(samples) > 100_000
    assert np.array_equal(samples, SAMPLES[-len(samples) :])
    assert notices[-1] == ("source lost", True)
    assert "a radio fed it" in str(end)


def test_a_piped_file_waits_and_loses_nothing(pipe, monkeypatch):
    monkeypatch.setattr(stdin, "_RADIO_BACKLOG_BYTES", 0)
    reader, file = pipe
    source = open_pipe(Overrides("cf32", 1e4), reader)
    threading.Thread(target=lambda: (file.write(SAMPLES.tobytes()), file.close())).start()
    time.sleep(0.2)
    samples, notices, end = read_all(source)
    assert np.array_equal(samples, SAMPLES)
    assert (notices, type(end)) == ([], EOFError)
