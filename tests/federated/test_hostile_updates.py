"""Whatever an enrolled sensor signs, for every task and encoding."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stub_fleet import LAYOUT, Fleet, examples_of, named, signed, sites

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Refusal, Task
from rfwarden.federated.payload import decode
from rfwarden.model.file import load_model, pack, save_model

CODECS = {"plain": {}, "top-k": {"top_k": 0.1}, "8-bit": {"bits": 8}, "both": {"top_k": 0.1, "bits": 8}}
STEPS = dict(zip(sites(3), np.random.default_rng(0).normal(1, size=(3, LAYOUT.size)), strict=True))
EXTREMES = st.sampled_from([1e8, -1e8, 0, 1e-40, -1, 1e4])
JSON = st.sampled_from([None, -1, 2**64, 1.5, "", "F16", "BF16", "BOOL", "U8", [], [0], [2**40, 2**40, 0], [9, 1], {}])


def run(codec, task, payloads):
    """What becomes of the model when s0 answers `task` with `payloads(its honest payload)`."""
    fleet = Fleet(STEPS, compression=CODECS[codec])

    def route(plan, tensors):
        update = fleet.honest(plan, tensors)
        if (plan.sensor, plan.task) != ("s0", task):
            return [update]
        return [signed(plan, payload) for payload in payloads(update.payload)]

    fleet.route = route
    if task is Task.TRAIN:
        fleet.round()
        return fleet, fleet.fingerprint
    model = fleet.finalise()
    return fleet, (digest(pack(model.weights, model.gallery)), model.manifest)


@cache
def reference(codec, task):
    """The form, an honest payload, and the outcome when s0 stays silent."""
    honest = []
    fleet, outcome = run(codec, task, lambda payload: honest.append(payload) or [])
    return fleet.payload_schema(task), honest[0], outcome


@st.composite
def mutations(draw, data):
    end = 8 + int.from_bytes(data[:8], "little")
    kind = draw(st.sampled_from(["overwrite", "header", "cut", "insert", "bytes"]))
    if kind == "bytes":
        return draw(st.binary(max_size=200))
    if kind == "header":
        header = json.loads(data[8:end])
        name = draw(st.sampled_from(sorted(header)))
        header[name][draw(st.sampled_from(["dtype", "shape", "data_offsets"]))] = draw(JSON)
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data[end:]
    place = draw(st.integers(0, end) | st.integers(end, len(data) - 1))
    patch = draw(st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, b"\x7f" * 8]))
    rest = {"overwrite": patch + data[place + len(patch) :], "insert": patch + data[place:], "cut": b""}
    return data[:place] + rest[kind]


def is_refused(payload, schema):
    try:
        found = decode(payload, schema, 10_000_000)
    except Refusal:
        return True
    assert {name: value.shape for name, value in found.tensors.items()} == schema.shapes
    assert all((np.abs(value) <= 1e8).all() for value in (found.delta, *found.tensors.values()))
    assert found.counts.min() >= 0 and found.counts.sum() <= 10_000_000
    return False


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("task", Task)
@settings(max_examples=60)
@given(st.data())
def test_a_decoder_refuses_or_gives_what_was_asked_for(codec, task, data):
    schema, honest, _ = reference(codec, task)
    is_refused(data.draw(mutations(honest)), schema)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("task", Task)
@settings(max_examples=6)
@given(st.data())
def test_a_malformed_update_does_what_silence_does(codec, task, data):
    schema, honest, silent = reference(codec, task)
    payload = data.draw(mutations(honest))
    fleet, outcome = run(codec, task, lambda _: [payload])
    refused = {name for record in fleet.records for name, _ in record.refused}
    if is_refused(payload, schema):
        assert (refused, outcome) == ({"s0"}, silent)
    else:
        assert refused == set()


@pytest.mark.parametrize("codec", CODECS)
def test_an_answer_to_another_task_is_refused(codec):
    for asked in Task:
        refusals = {task: is_refused(reference(codec, task)[1], reference(codec, asked)[0]) for task in Task}
        assert refusals == {task: task is not asked for task in Task}


@st.composite
def lies(draw):
    """Well-formed extremes: each array is kept, filled with one, or has them in some places."""
    seed, values = draw(st.integers(0, 99)), draw(st.lists(EXTREMES, min_size=1, max_size=3))
    shares = draw(st.lists(st.sampled_from([1, 0, 0.1]), min_size=5, max_size=5))
    counts = draw(st.none() | st.tuples(*[st.sampled_from([3_000_000, 0, 1])] * 3))

    def lie(task, sent):
        rng = np.random.default_rng(seed)
        delta, *tensors = (
            np.where(rng.random(array.shape) < share, rng.choice(values, array.shape), array).astype(np.float32)
            for array, share in zip((sent.delta, *sent.tensors.values()), shares, strict=False)
        )
        claimed = np.array(counts or sent.counts)
        return replace(sent, counts=claimed, delta=delta, tensors=dict(zip(sent.tensors, tensors, strict=True)))

    return lie


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("robust", "holders"), [(True, 3), (True, 1), (False, 3)])
@settings(max_examples=15)
@given(first=lies(), second=lies())
def test_extreme_statistics_from_a_minority_give_a_model_that_loads(tmp_path_factory, robust, holders, first, second):
    examples = sites(5, 120) | {f"s{number}": examples_of([0, 1] * 60, number) for number in range(holders, 3)}
    fleet = Fleet(examples=examples, aggregation={"vet_statistics": robust})
    fleet.lie(["s3"], first)
    fleet.lie(["s4"], second)
    fleet.coordinator.initialise_head()
    fleet.round()
    path = tmp_path_factory.getbasetemp() / "extreme.rfw"
    save_model(fleet.finalise(), path)
    model = load_model(path)
    assert not any(record.refused for record in fleet.records)
    if robust and holders == 3:  # the honest holders are the majority for every label
        assert min(named(model, label, label) for label in range(3)) > 0.8


@pytest.mark.parametrize("task", [Task.STATISTICS, Task.SPREADS])
def test_a_label_with_no_admitted_holder_is_named_by_close_and_passed_over_by_open(task):
    fleet = Fleet(examples=sites(2))
    fleet.lie(sites(2), lambda asked, sent: replace(sent, counts=-sent.counts) if asked is task else sent)
    fleet.coordinator.initialise_head()
    with pytest.raises(InputError, match="label 'bell': no sensor that has this label sent usable statistics"):
        fleet.finalise()
