from dataclasses import replace

import numpy as np
import pytest
from private_fleet import GALLERY, PRIVATE, SETTINGS, WEIGHTS, worker_of
from stub_fleet import examples_of, key_of, plan_for

from rfwarden.core.messages import Reason, Refusal, Task
from rfwarden.model.file import pack
from rfwarden.model.working import CENTRE, SCALE
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.participant import Participant
from rfwarden.rounds.private.estimates import as_constants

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
    charter = Charter(blueprint=PRIVATE, settings=SETTINGS, private=True)
    participant = Participant(key_of("a"), charter, worker_of(examples_of(labels), ledger), {})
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
