from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from remotes import KNOWN, record, sender

from rfwarden.core.progress import silent
from rfwarden.datasets.extraction import Fate, _Candidates, _choose, _select, window_examples
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.noisy_drone import window_of
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.recordings import Overrides
from rfwarden.simulate.baseband import band_noise, gaussian_noise

# What is on the air in a label's recording number `take`.
SCENES = {
    "alone": lambda label, take: [label] * 2,
    "a weaker neighbour": lambda label, take: [label] * 2 + [("meter", -10)] * (take == 0),
    "a stronger neighbour": lambda label, take: [label] * 2 + [("meter", 10)] * (label == "gate" and take == 0),
    "a far stronger neighbour": lambda label, take: [label] * 2 + [("meter", 35)] * (label == "gate" and take == 0),
    "a neighbour under every label": lambda label, take: [label, ("meter", 6)] * 2,
    "a neighbour while the emitter is silent": lambda label, take: [label] * 2 * (take > 0) + [("meter", 6)],
    "another class as the neighbour": lambda label, take: [label] * 2 + [("bell", 6)] * (label == "gate" and take < 2),
    "a recording of noise alone": lambda label, take: [label] * 2 * (take > 0),
}


def chosen(folder):
    """How many bursts there are of each label and true sender."""
    choices = _choose(read_labelled(folder, Overrides()), np.random.default_rng(0), silent)
    return Counter((choice.label, sender(choice.burst)) for each in choices for choice in each.values())


@pytest.mark.parametrize("scene", SCENES)
def test_only_the_labelled_emitter_is_learned(tmp_path, scene):
    sent = Counter()
    for label in KNOWN:
        for take in range(3):
            packets = SCENES[scene](label, take)
            record(tmp_path / label / f"take{take}", packets)
            sent[label, label] += packets.count(label)
    found = chosen(tmp_path)
    assert found.keys() == sent.keys()
    assert all(0.6 * count <= found[key] <= count for key, count in sent.items())


@pytest.mark.parametrize(("length", "kept"), [(0, "packet"), (0.2, "spur")])
def test_packets_of_one_size_but_unlike_payloads_are_kept_over_a_faint_spur_that_recurs(length, kept):
    """Strong bursts of different sizes may be neighbours, each heard once."""
    spur, energies = [3, 0, 0, -2, 0], np.array([300.0, 1])
    packets = [5, 0, 0, -1, 0], [5, 0, 0, -1 + length, 2]
    fates = _select([_Candidates("meter", np.array([packet, spur], float), energies) for packet in packets])
    assert (np.array(fates) == Fate.KEPT).tolist() == [[kept == "packet", kept == "spur"]] * 2


def test_annotations_sort_the_bursts_of_one_recording(tmp_path):
    record(tmp_path / "a", KNOWN * 2, annotated=True)
    assert chosen(tmp_path) == {(label, label): 2 for label in KNOWN}


SAMPLES = 16384


def window(label, snr_db, drone, neighbour, seed):
    """A long narrow burst and a short wide one, of these amplitudes."""
    rng = np.random.default_rng(seed)
    samples = gaussian_noise(rng, SAMPLES)
    samples[1000:9000] += drone * band_noise(rng, 8000, 0.05, -0.2)
    samples[11000:14000] += neighbour * band_noise(rng, 3000, 0.3, 0.2)
    planes = np.stack((samples.real, samples.imag))
    return Labelled.whole(window_of(Path("set"), seed, snr_db, SAMPLES, lambda _: planes), label)


@pytest.mark.parametrize("noise_windows", [0, 4])
def test_a_neighbour_is_not_learned_in_place_of_a_faint_drone(noise_windows):
    clear = [window("drone", 20, 10, 3, seed) for seed in range(4)]
    lost, noise = window("drone", -20, 0, 3, 4), [window("noise", 0, 0, 3, 5 + seed) for seed in range(noise_windows)]
    made = window_examples([*clear, lost, *noise], BurstFrontEnd(), 1, np.random.default_rng(0), silent)
    found = [(item.recording.number, label) for item, label, _ in made]
    assert found == [(n, "drone") for n in range(4)] + [(5 + n, "noise") for n in range(noise_windows)]
