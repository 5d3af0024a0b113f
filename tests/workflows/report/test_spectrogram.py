import itertools
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest

from rfwarden.dsp.bursts import Burst
from rfwarden.model.recogniser import Verdict
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.page import MEGAHERTZ
from rfwarden.workflows.report.scan import MOST_BOXES, BurstSample
from rfwarden.workflows.report.spectrogram import Key, Spectrogram, View, lay_out


def track_of(label):
    return zlib.crc32(label.encode())


def detection(label, start_s, duration_s=1e-3, offset_hz=0.0, snr_db=20.0):
    burst = Burst(start_s, duration_s, offset_hz, 1e4, snr_db)
    return Detection(burst, Verdict(label, label, 0.5, 0), track=track_of(label))


def levels(view, samples, block):
    spectrogram = Spectrogram(view, 1e6)
    for first in range(0, len(samples), block):
        spectrogram.feed(samples[first : first + block])
    return spectrogram.levels_db()


@pytest.mark.parametrize("view", [View(0, 3, -5e5, 5e5), View(2.2, 2.3, 1e5, 3e5)])
def test_short_burst_shows_in_its_place_whatever_the_blocks(view):
    samples = np.random.default_rng(0).standard_normal(6_000_000, np.float32).view(np.complex64)
    samples[2_250_000:2_250_500] += 4 * np.exp(2j * np.pi * 0.25 * np.arange(500))
    picture = levels(view, samples, 1 << 18)
    row, column = (np.add(np.unravel_index(picture.argmax(), picture.shape), 0.5)) / picture.shape
    assert column == pytest.approx((2.25 - view.start_s) / (view.end_s - view.start_s), abs=0.015)
    assert row == pytest.approx((view.high_hz - 2.5e5) / (view.high_hz - view.low_hz), abs=0.015)
    assert picture.max() > np.median(picture) + 15 and picture.shape[1] <= 1000
    np.testing.assert_allclose(levels(view, samples, 7001), picture, atol=1e-3)


@pytest.mark.parametrize("count", [1, 100])
def test_few_silent_samples_still_give_a_picture(count):
    spectrogram = Spectrogram(View(0, count / 1e6, -5e5, 5e5), 1e6)
    spectrogram.feed(np.zeros(count, np.complex64))
    assert spectrogram.data_url().startswith("data:image/jpeg;base64,/9j/")


def test_thousands_of_bursts_keep_the_rare_emitter_in_little_memory():
    sample, rare = BurstSample(100.0), detection("rare", 61.234, snr_db=3)
    tracemalloc.start()
    for number in range(10_000):
        sample.add(detection("common", number / 100))
        if number == 6123:
            sample.add(rare)
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < 1e6
    assert len(sample.boxes()) == MOST_BOXES and rare in sample.boxes()
    stretch = sample.busiest()
    assert rare in stretch.detections and stretch.end_s - stretch.start_s == pytest.approx(0.05)


def test_the_pieces_of_a_continuous_signal_have_one_box_until_it_stops():
    sample = BurstSample(10.0)
    for start_s in (*np.arange(0, 2, 0.04), *np.arange(6, 7, 0.04)):
        sample.add(replace(detection("video", start_s, 0.04), continuous=True))
    spans_s = sorted((each.burst.start_s, round(each.burst.end_s, 6)) for each in sample.boxes())
    assert (spans_s, sample.count, sample.busiest()) == ([(0, 2), (6, 7)], 2, None)


def test_a_long_fast_recording_is_sampled_and_still_shows_every_burst_of_a_quarter_millisecond():
    spectrogram, quiet = Spectrogram(View(0, 4, -28e6, 28e6), 56e6), np.zeros(5_600_000, np.complex64)
    for number in range(40):
        block = quiet.copy()
        block[2_000_000 + 997 * number :][:14_000] = 1
        spectrogram.feed(block)
    lit = spectrogram.levels_db().max(axis=0) > 0
    assert lit.reshape(40, -1).any(axis=1).all() and lit.sum() < 50


def test_long_bursts_need_no_zoom():
    sample = BurstSample(1.0)
    sample.add(detection("long", 0.1, 0.2))
    assert sample.busiest() is None


@pytest.mark.parametrize("spread", [1, 0])
def test_each_emitter_has_a_tag_that_covers_no_other_and_no_box_if_there_is_room(spread):
    rng = np.random.default_rng(0)
    keys = {number: Key(f"emitter {number}", "") for number in range(1, 16)}
    bursts = (
        detection("", 0.5 + spread * rng.uniform(-0.5, 0.5), 5e-3, spread * rng.uniform(-4e5, 4e5)) for _ in range(150)
    )
    detections = [replace(each, track=number) for each, number in zip(bursts, itertools.cycle(keys))]
    panel = lay_out(View(0, 1, -5e5, 5e5), "", None, detections, keys, MEGAHERTZ)
    assert {tag.text for tag in panel.tags} == {f"#{number} emitter {number}" for number in keys}
    assert {tag.text for tag in panel.small_tags} == {f"#{number}" for number in keys}
    for tags in (panel.tags, panel.small_tags):
        assert not any(a.at.meets(b.at) for a, b in itertools.combinations(tags, 2))
    assert not spread or not any(tag.at.meets(box.at) for tag in panel.tags for box in panel.boxes)


def test_a_box_lies_at_the_ticks_of_its_time_and_frequency():
    burst = detection("a", 0.199, duration_s=2e-3, offset_hz=2e5)
    panel = lay_out(View(0, 0.5, -5e5, 5e5), "", 434e6, [burst], {burst.track: Key("a", "")}, MEGAHERTZ)
    places, at = {text: share for share, text in panel.time.ticks + panel.frequency.ticks}, panel.boxes[0].at
    assert (at.x + at.width / 2, 1 - at.y - at.height / 2) == pytest.approx((places["200"], places["434.2"]))
