import pytest

from rfwarden.core.errors import InputError
from rfwarden.federated.settings import Settings, recipe_settings
from rfwarden.federated.settings_validation import allowed_faulty, validate_settings


def mix(federation=None, top_k=1, **aggregation):
    return Settings().changed(aggregation=aggregation, federation=federation or {}, compression={"top_k": top_k})


@pytest.mark.parametrize(
    ("settings", "sensors", "subject", "cause"),
    [
        (mix(rule="median", top_k=0.5), None, "compression.top_k", "would erase"),
        (mix(rule="trimmed-mean", top_k=0.5), 10, "compression.top_k", "would erase"),
        (mix(rule="krum"), 4, "aggregation.rule", "needs 5 updates .* and a round has 4"),
        (mix(rule="multi-krum", faulty_share=0.4), 10, "aggregation.rule", "needs 11 updates to withstand 4"),
        (mix(rule="trimmed-mean"), 2, "aggregation.rule", "needs 3"),
        (mix(rule="krum", edges=2), 9, "aggregation.rule", "an edge has 4"),
        (mix({"sensors_per_round": 4}, rule="krum"), None, "aggregation.rule", "a round has 4"),
        (mix({"buffer": 4}, rule="krum"), 10, "aggregation.rule", "a round has 4"),
        *[
            (mix(rule=rule, clusters=2), 20, "aggregation.clusters", "on its own")
            for rule in ("krum", "multi-krum", "trimmed-mean")
        ],
        *[
            (mix(rule=rule, weights="performance"), 10, "aggregation.weights", "has no effect")
            for rule in ("krum", "median", "trimmed-mean")
        ],
        (mix(weights="performance"), 10, "aggregation.weights", "--validation"),
        (mix(clusters=2, cluster_after=20), 10, "aggregation.cluster_after", "no round"),
        (mix({"buffer": 6}), 5, "federation.buffer", "never fill, as 5"),
        (mix({"buffer": 4, "sensors_per_round": 3}), 10, "federation.buffer", "never fill, as 3"),
        (mix(clusters=4), 3, "aggregation.clusters", "more than the 3"),
        (mix(edges=4), 3, "aggregation.edges", "more than the 3"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_the_reason(settings, sensors, subject, cause):
    with pytest.raises(InputError, match=cause) as caught:
        validate_settings(settings, sensors, validated=False)
    assert caught.value.subject == subject


@pytest.mark.parametrize(
    ("settings", "sensors"),
    [
        (Settings(), 1),
        (recipe_settings("paper", federated=True), 2),
        (mix(rule="krum", top_k=0.1), 5),
        (mix(rule="krum"), None),
        (mix(rule="krum", edges=2), 10),
        (mix(rule="trimmed-mean"), 3),
        (mix(rule="multi-krum", weights="performance"), 5),
        (mix({"buffer": 3}, top_k=0.04, clusters=3, cluster_after=19, edges=3, weights="performance"), 3),
    ],
)
def test_a_combination_that_just_works_is_allowed(settings, sensors):
    validate_settings(settings, sensors, validated=True)


def test_the_refusal_gives_the_number_of_faulty_updates():
    with pytest.raises(InputError, match="withstand 1 faulty"):
        validate_settings(mix(rule="krum"), 4, validated=False)


@pytest.mark.parametrize(("share", "updates", "faulty"), [(0.2, 10, 2), (0.2, 3, 1), (0, 10, 0), (0.29, 100, 29)])
def test_the_faulty_share_is_rounded_down_but_not_to_nothing(share, updates, faulty):
    assert allowed_faulty(mix(faulty_share=share), updates) == faulty


def test_an_attack_with_no_faulty_sensor_is_refused():
    settings = Settings().changed(simulation={"attack": "scaling"})
    validate_settings(settings, 3, validated=False)
    with pytest.raises(InputError, match=r"simulation\.faulty_share: makes none of 2 sensors faulty"):
        validate_settings(settings, 2, validated=False)


@pytest.mark.parametrize(
    ("section", "key", "value", "private"),
    [
        ("privacy", "unit_s", 10, True),
        ("network", "trained", "head", True),
        ("training", "patience", 2, False),
        ("aggregation", "clusters", 2, False),
        ("simulation", "label_skew", 0.5, False),
    ],
)
def test_some_settings_work_only_with_privacy_and_some_only_without(section, key, value, private):
    settings = Settings().changed(**{section: {key: value}})
    validate_settings(settings, 4, validated=False, private=private)
    with pytest.raises(InputError) as caught:
        validate_settings(settings, 4, validated=False, private=not private)
    assert caught.value.subject == f"{section}.{key}"
