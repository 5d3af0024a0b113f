from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from stub_fleet import CENTRES, OPENED, STRANGER, Fleet, examples_of, named, sites

from rfwarden.federated.finalisation import MISLABELLING
from rfwarden.federated.messages import Task
from rfwarden.federated.robust import (
    Sketcher,
    agreements,
    bounded_covariance,
    capped,
    cosines,
    like_groups,
    sizes,
    suspects,
)
from rfwarden.federated.statistics import BINS
from rfwarden.model.gallery import Evidence

CLAIMS = np.array([[10, 0, 5], [20, 0, 0], [10**6, 0, 10**6]])


def test_a_claim_is_cut_to_four_times_the_median_among_holders():
    assert capped(CLAIMS).tolist() == [[10, 0, 5], [20, 0, 0], [80, 0, 20]]


def test_a_total_is_cut_again():
    assert sizes(CLAIMS).tolist() == [15, 20, 80]
    assert sizes(CLAIMS, 2).tolist() == [15, 20, 40]


def test_cosines_of_sketches_are_as_accurate_as_theory_says():
    # The offset would add up in every bucket, but for the random signs.
    vectors = np.random.default_rng(0).normal(0.3, size=(20, 300_000)).astype(np.float32)
    sketches = np.stack(list(map(Sketcher(300_000, 0), vectors)))
    assert sketches.shape == (20, 16_384)
    errors = (cosines(sketches) - np.corrcoef(np.hstack((vectors, -vectors))))[np.triu_indices(20, 1)]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(16_384**-0.5, rel=0.2)
    assert_allclose(np.linalg.norm(sketches, axis=1), np.linalg.norm(vectors, axis=1), rtol=0.02)


def test_a_short_vector_keeps_its_angles_exactly():
    vectors = np.random.default_rng(0).normal(size=(4, 100))
    assert_allclose(cosines(np.stack(list(map(Sketcher(100, 0), vectors)))), 1 - cdist(vectors, vectors, "cosine"))


def test_a_vector_of_no_length_is_like_nothing():
    assert cosines(np.array([[0.0, 0], [3, 0]])).tolist() == [[0, 0], [0, 1]]


def honest(count, seed=0):
    """Mostly noise, with a cosine of 0.1 between any two."""
    shared, *own = np.random.default_rng(seed).normal(size=(count + 1, 16_384))
    return {f"s{number}": shared + 3 * noise for number, noise in enumerate(own)}


def judged(directions):
    return suspects(agreements(directions)), like_groups(directions)


def test_agreement_is_the_median_cosine_with_the_others():
    angles = {"a": 0, "b": np.pi / 3, "c": np.pi / 2, "d": np.pi}
    found = agreements({name: 5 * np.array([np.cos(angle), np.sin(angle)]) for name, angle in angles.items()})
    assert found == pytest.approx({"a": 0, "b": 0.5, "c": 0, "d": -0.5})


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 40])
def test_honest_sensors_are_not_suspected(count):
    assert [judged(honest(count, seed)) for seed in range(3)] == [([], [])] * 3


def test_a_site_with_nothing_in_common_is_not_suspected():
    assert [judged(honest(10) | {"rare": honest(1, seed)["s0"]}) for seed in range(1, 9)] == [([], [])] * 8


@pytest.mark.parametrize(("count", "flipped"), [(2, []), (4, ["s0"]), (10, ["s0", "s1"])])
def test_a_minority_that_undoes_the_training_is_found(count, flipped):
    directions = honest(count)
    directions |= {name: -directions[name] for name in flipped or ["s0"]}
    assert judged(directions)[0] == flipped


@pytest.mark.parametrize(("count", "found"), [(4, []), (5, [["s0", "s1"]]), (10, [["s0", "s1"]])])
def test_a_like_pair_is_grouped_where_it_is_a_minority_and_is_not_suspected(count, found):
    directions, aim = honest(count), honest(1, seed=1)["s0"]
    directions |= {name: directions[name] + aim for name in ("s0", "s1")}
    assert judged(directions) == ([], found)


def test_each_like_group_is_told_from_the_others():
    directions, aims = honest(12), np.random.default_rng(1).normal(0, 3, (2, 16_384))
    groups = [["s0", "s1", "s2"], ["s5", "s9"]]
    directions |= {name: directions[name] + aim for group, aim in zip(groups, aims, strict=True) for name in group}
    assert like_groups(directions) == groups


def test_an_imitator_of_several_sensors_does_not_join_them_into_one_group():
    directions = honest(10)
    directions["imitator"] = sum(directions[f"s{number}"] for number in range(4))
    [(victim, imitator)] = like_groups(directions)
    assert victim in ("s0", "s1", "s2", "s3")
    assert imitator == "imitator"


def test_the_test_widens_where_sites_differ():
    assert suspects({"a": 0.49, "b": 0.5, "c": 0.51, "d": 0.5, "e": -0.1}) == ["e"]
    assert suspects({"a": 0.2, "b": 0.5, "c": 0.8, "d": 0.7, "e": -0.1}) == []


LABELS = np.arange(120) % 3
FAULTY = ("s5", "s6", "s7", "s8")  # four of nine


def means(task, sent):
    if task is Task.STATISTICS:
        for name, centres in CENTRES.items():
            sent.tensors[f"{name}.means"][0] = centres[STRANGER]
    return sent


def counts(task, sent):
    return replace(means(task, sent), counts=sent.counts * 10_000)


def few_counts(task, sent):
    """One example excuses a mean that lies far off."""
    return replace(means(task, sent), counts=np.ones(3, int))


def covariance(task, sent):
    if task is Task.STATISTICS:
        for name, centres in CENTRES.items():
            sent.tensors[f"{name}.deviations"][centres[STRANGER] != centres[0]] = 1000
    return sent


def spreads(task, sent):
    if task is Task.SPREADS:
        for name in CENTRES:
            sent.tensors[name][:] = 1e8
    return sent


def histograms(task, sent):
    return replace(sent, tensors=dict.fromkeys(sent.tensors, np.eye(BINS)[-1])) if task is Task.SCORES else sent


def everything(task, sent):
    return histograms(task, spreads(task, covariance(task, counts(task, sent))))


@cache
def closed(lie, robust):
    fleet = Fleet(examples=sites(9, 120), aggregation={"vet_statistics": robust})
    fleet.lie(FAULTY, lie)
    return fleet.finalise()


def accepted(model, evidence=Evidence.BOTH):
    return sum(named(model, STRANGER, label, evidence) for label in range(3))


@pytest.mark.parametrize("lie", [None, means, counts, few_counts, covariance, spreads, histograms, everything])
def test_a_minority_of_holders_cannot_make_a_stranger_known(lie):
    model = closed(lie, robust=True)
    # By its features alone this stranger lies near the threshold, where the manual promises nothing.
    assert accepted(model) < 0.05
    assert min(named(model, label, label) for label in range(3)) > 0.9


# Not `covariance`: four liars in nine can widen it. That is a documented limit, and the default evidence holds (above).
@pytest.mark.parametrize("lie", [None, means, counts, few_counts, spreads, histograms])
def test_nor_known_to_the_network_alone(lie):
    assert accepted(closed(lie, robust=True), Evidence.NETWORK) < 0.05


@pytest.mark.parametrize("share", [0.05, 0.1, 0.2, 0.4, 1])
@pytest.mark.parametrize(("each", "known"), [(12, 0.5), (120, 0.85)])
def test_nor_can_one_holder_in_five_that_shifts_its_means_and_claims_four_times_its_counts(share, each, known):
    def shifted(task, sent):
        for name, centres in CENTRES.items() if task is Task.STATISTICS else ():
            sent.tensors[f"{name}.means"] += share * (centres[STRANGER] - centres[:3])
        return replace(sent, counts=4 * sent.counts)

    fleet = Fleet(examples=sites(5, each))
    fleet.lie(["s4"], shifted)
    model = fleet.finalise()
    assert accepted(model) < 0.05
    assert min(named(model, label, label) for label in range(3)) > known


# Not `spreads`: wider ones alone leave the odds of background, which still reject the stranger.
@pytest.mark.parametrize("lie", [means, counts, covariance, histograms, everything])
def test_without_robust_statistics_each_lie_works(lie):
    assert accepted(closed(lie, robust=False)) > 0.5


@pytest.mark.parametrize("share", [1, 0.5])
def test_nor_can_it_by_filing_the_strangers_bursts_under_a_label(share):
    heard = np.where((LABELS == 0) & (np.arange(120) % 2 < 2 * share), STRANGER, LABELS)
    fleet = Fleet(examples=sites(9, 120) | {name: examples_of(LABELS, int(name[1]), heard) for name in FAULTY})
    assert accepted(fleet.finalise()) < 0.05
    assert fleet.records[0].left_out == dict.fromkeys(FAULTY, "unlike the other holders of bell")


@pytest.mark.parametrize("each", [6, 120])
def test_honest_sensors_are_all_used(each):
    fleet = Fleet(examples=sites(9, each))
    fleet.finalise()
    assert not any(record.left_out for record in fleet.records)


@pytest.mark.parametrize("count", [3, 5])
def test_a_mislabelling_sensor_is_found_and_has_no_say_in_training_or_the_gallery(count):
    honest = sites(count - 1, 120)
    steps = dict.fromkeys(honest, 1.0)
    clean = Fleet(steps, honest, spec=OPENED)
    spoiled = Fleet(steps | {"wrong": 0.5}, honest | {"wrong": examples_of((LABELS + 1) % 3, 9, LABELS)}, spec=OPENED)
    for fleet in (clean, spoiled):
        fleet.coordinator.initialise_head()
        fleet.round()
    expected, found = clean.finalise(), spoiled.finalise()
    assert all(record.left_out == {"wrong": MISLABELLING} for record in spoiled.records)
    assert_allclose(spoiled.vector, clean.vector, atol=1e-5)
    assert found.manifest.thresholds == expected.manifest.thresholds
    assert_allclose(found.gallery.spaces["signature"].means, expected.gallery.spaces["signature"].means, atol=1e-5)


@pytest.mark.parametrize("own", [[2], [0, 1, 2]])
def test_a_class_with_one_honest_holder_is_learned(own):
    common = {f"s{number}": examples_of([0, 1] * 60, number) for number in range(6)}
    fleet = Fleet(examples=common | {"rare": examples_of(own * 40, 9)})
    model = fleet.finalise()
    assert min(named(model, 2, 2, evidence) for evidence in Evidence) > 0.85
    assert accepted(model) < 0.05
    assert not any(record.left_out for record in fleet.records)


@pytest.mark.parametrize("claim", [1e3, 1e6, 1e8])
def test_the_only_holder_of_a_label_cannot_spoil_the_other_labels(claim):
    def far(task, sent):
        for name in CENTRES if task is Task.STATISTICS else ():
            sent.tensors[f"{name}.means"][2] = claim
        return sent

    common = {f"s{number}": examples_of([0, 1] * 60, number) for number in range(9)}
    fleet = Fleet(examples=common | {"liar": examples_of(LABELS, 9)})
    fleet.lie(["liar"], far)
    model = fleet.finalise()
    assert min(named(model, label, label) for label in range(2)) > 0.85
    assert max(accepted(model), accepted(model, Evidence.NETWORK)) < 0.05


def test_like_covariances_give_their_weighted_mean():
    rng, weights = np.random.default_rng(0), np.arange(1, 6)
    covariances = np.stack([np.cov(rng.normal(size=(6, 500))) for _ in range(5)])
    assert_allclose(bounded_covariance(covariances, weights), np.average(covariances, 0, weights), atol=1e-9)


@pytest.mark.parametrize("claim", [[1e9, 1, 1], [9, 9, 9], [-5, 1, 1]], ids=str)
def test_no_direction_is_negative_or_much_wider_than_at_the_median_sensor(claim):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    covariances = np.stack([np.eye(3), np.eye(3), rotation @ np.diag(claim) @ rotation.T])
    widths = np.linalg.eigvalsh(bounded_covariance(covariances, np.ones(3)))
    assert widths.min() > (0.6 if min(claim) > 0 else -1e-9)
    assert widths.max() < 1.5 + 0.25 * 1.25 + 1e-5  # the leeway, and the slack on a variance with its ridge
