from dataclasses import replace

import numpy as np
import pytest
from private_fleet import GALLERY, PRIVATE, SETTINGS, WEIGHTS, worker_of
from stub_fleet import examples_of, key_of, plan_for

from rfwarden.core.errors import InputError
from rfwarden.dsp.front_end import WindowFrontEnd
from rfwarden.federated.messages import Reason, Refusal, Task
from rfwarden.federated.participant import Participant
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.model.file import pack
from rfwarden.model.working import CENTRE, SCALE
from rfwarden.privacy.estimates import as_constants
from rfwarden.privacy.worker import validate_private_config

SIDE = np.ones(PRIVATE.architecture.side_inputs, np.float32)
OPENED = WEIGHTS | {CENTRE: SIDE, SCALE: SIDE} | as_constants(GALLERY, np.full(3, 100), 1)
CHANGES = {
    "a column": (lambda value: value[..., None], Reason.WRONG_SHAPE),
    "too few rows": (lambda value: value.reshape(-1, *value.shape[1:])[:-1], Reason.WRONG_SHAPE),
    "another type": (lambda value: value.astype(np.float64), Reason.WRONG_SHAPE),
    "nan": (lambda value: value * np.float32("nan"), Reason.NOT_FINITE),
}


def tensors_for(task):
    return pack(OPENED, None if task is Task.TRAIN else GALLERY)


def answer(ledger, task, tensors, labels=(0, 1, 2)):
    config = RunConfig(blueprint=PRIVATE, settings=SETTINGS, private=True)
    participant = Participant(key_of("a"), config, worker_of(examples_of(labels), ledger), {})
    return participant.answer(replace(plan_for("a", 1), task=task), tensors)


@pytest.mark.parametrize("task", Task)
def test_the_right_arrays_are_answered_and_paid_for(ledger, task):
    assert answer(ledger, task, tensors_for(task)).payload
    assert ledger.most_spent() > 0


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("task", Task)
def test_any_one_misshapen_array_is_refused_before_any_charge(ledger, task, change):
    (spoil, reason), tensors = CHANGES[change], tensors_for(task)
    for name, value in tensors.items():
        if change != "nan" or value.dtype == np.float32:
            with pytest.raises(Refusal, match=reason):
                answer(ledger, task, tensors | {name: spoil(value)})
    assert ledger.most_spent() == 0


@pytest.mark.parametrize("labels", [(0, 1), (0, 1, 2)])
@pytest.mark.parametrize("task", Task)
def test_arrays_for_fewer_labels_are_refused_whichever_labels_are_held(ledger, task, labels):
    fewer = {name: value[:2] if value.shape[:1] == (3,) else value for name, value in tensors_for(task).items()}
    with pytest.raises(Refusal, match=Reason.WRONG_SHAPE):
        answer(ledger, task, fewer, labels)
    assert ledger.most_spent() == 0


@pytest.mark.parametrize(("task", "other"), [(Task.TRAIN, Task.SCORES), (Task.SCORES, Task.TRAIN)])
def test_a_surplus_or_missing_gallery_is_refused(ledger, task, other):
    with pytest.raises(Refusal, match=Reason.WRONG_SHAPE):
        answer(ledger, task, tensors_for(other))


def config_of(start="auto", **sections):
    settings = SETTINGS.changed(network={"start": start})
    blueprint = choose_start(settings.network, PRIVATE.labels, private=True).blueprint
    return RunConfig(blueprint=blueprint, settings=settings.changed(**sections), private=True)


@pytest.mark.parametrize(
    ("start", "other"), [("auto", "modulations"), ("drones", "modulations"), ("modulations", "auto")]
)
def test_only_the_named_bundled_network_is_allowed(start, other):
    validate_private_config(config_of(start))
    with pytest.raises(InputError, match="architecture: is not that of the bundled network"):
        validate_private_config(config_of(start, network={"start": other}))


@pytest.mark.parametrize(
    "change",
    [
        {"norm": "batch"},
        {"input_channels": 2},
        {"image_size": 128},
        {"widths": (8, 8, 8, 128)},
        {"depths": (1, 1, 1)},
        {"side_inputs": 0},
        {"direct_inputs": 0},
    ],
    ids=str,
)
def test_any_change_to_the_architecture_is_refused(change):
    config = config_of()
    architecture = config.blueprint.architecture.model_copy(update=change)
    blueprint = config.blueprint.model_copy(update={"architecture": architecture})
    with pytest.raises(InputError, match=r"^architecture.*cannot keep its guarantee"):
        validate_private_config(config.model_copy(update={"blueprint": blueprint}))


def test_a_front_end_that_would_tell_the_recordings_rate_is_refused():
    config = config_of()
    blueprint = config.blueprint.model_copy(update={"front_end": WindowFrontEnd(sample_rate_hz=20e6)})
    with pytest.raises(InputError, match=r"^front_end"):
        validate_private_config(config.model_copy(update={"blueprint": blueprint}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("network.start", "scratch"),
        ("network.depths", (1, 1, 1)),
        ("training.patience", 3),
        ("aggregation.clusters", 2),
        ("simulation.label_skew", 0.3),
    ],
)
def test_a_setting_off_the_allow_list_is_refused(key, value):
    section, name = key.split(".")
    with pytest.raises(InputError, match=f"^{key}"):
        validate_private_config(config_of(**{section: {name: value}}))
