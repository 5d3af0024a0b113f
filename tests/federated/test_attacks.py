from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stub_fleet import LAYOUT, WEIGHTS, Stepper, pictured, plan_for, sites

from rfwarden.federated.attacks import apply_attack
from rfwarden.federated.settings import Attack

SENSORS = {name: pictured(own) for name, own in reversed(sites(5).items())}
STEPS = np.random.default_rng(0).normal(size=(5, LAYOUT.size))
BASE = LAYOUT.restore(WEIGHTS, np.ones(LAYOUT.size))


def one_round(attack, sensors=SENSORS, faulty=2):
    """In the order of their names, each sensor's change and what its trainer saw."""
    sensors, attacks = apply_attack(attack, sensors, faulty, 3)
    changes, seen = [], []
    for name, step in zip(sorted(sensors), STEPS, strict=True):
        honest = Stepper(step)
        trainer = attacks[name](honest) if name in attacks else honest
        changes.append(LAYOUT.flatten(trainer.train(BASE, sensors[name], np.arange(8), plan_for(name)).weights) - 1)
        seen += honest.seen
    return np.array(changes), seen


@pytest.mark.parametrize(
    ("attack", "sent"),
    [
        ("none", STEPS[3:]),
        ("sign-flip", -STEPS[3:]),
        ("boosted-sign-flip", -10 * STEPS[3:]),
        ("model-replacement", 5 / 2 * STEPS[3:]),
        ("scaling", 100 * STEPS[3:]),
        ("little-is-enough", [STEPS[:3].mean(axis=0) - 1.5 * STEPS[:3].std(axis=0)] * 2),
    ],
)
def test_the_last_sensors_by_name_send_what_the_manual_says(attack, sent):
    assert_allclose(one_round(attack)[0], np.vstack((STEPS[:3], sent)), atol=1e-4)


@pytest.mark.parametrize("attack", get_args(Attack))
def test_with_no_faulty_sensor_an_attack_changes_nothing(attack):
    changes, seen = one_round(attack, faulty=0)
    assert_allclose(changes, STEPS, atol=1e-6)
    assert [own.labels.tolist() for own in seen] == [[0, 1, 2, 0, 1, 2, 0, 1]] * 5


def test_a_label_flipper_files_every_example_under_the_next_label():
    sensors, _ = apply_attack("label-flip", SENSORS, 2, 3)
    assert [sensors[name].labels.tolist() for name in sorted(sensors)] == [[0, 1, 2] * 4] * 3 + [[1, 2, 0] * 4] * 2
    assert SENSORS["s4"].labels.tolist() == [0, 1, 2] * 4


def test_a_backdoor_draws_a_tone_into_half_and_leaves_the_cached_examples_alone(tmp_path):
    own = SENSORS["s4"]
    np.save(tmp_path / "images.npy", own.images)
    cached = replace(own, images=np.load(tmp_path / "images.npy", mmap_mode="r"))
    seen = one_round("backdoor", SENSORS | {"s4": cached})[1][-1]
    changed = seen.images != own.images[:8]
    marked = changed.any(axis=(1, 2, 3))
    assert marked.sum() == 4
    assert_array_equal(seen.labels, np.where(marked, 0, own.labels[:8]))
    assert (changed[marked, 0].sum(axis=1) == 3).all()
    assert len(np.unique(seen.images[changed])) == 1
    assert own.labels.tolist() == [0, 1, 2] * 4
