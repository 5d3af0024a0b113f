"""An update's content, and its bytes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors
import safetensors.numpy

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.core.messages import Reason, Refusal
from rfwarden.updates.compression import Codec, Forms

_COUNTS = "counts"
LARGEST = 1e8  # far above any honest value, and safe to square and sum
_TYPES = {"F32": "<f4", "I64": "<i8", "U8": "u1"}


@dataclass(frozen=True)
class Payload:
    counts: Integers
    """(labels,) the examples that the sensor claims to have used. Zero means that it does not hold the label."""
    tensors: Tensors
    """Small arrays, which are sent exactly."""
    bulk: Floats
    """The one long vector, which may be compressed: a change of weights, or correlations."""


@dataclass(frozen=True)
class Form:
    """What a plan asks for."""

    labels: int
    shapes: Mapping[str, tuple[int, ...]]
    codec: Codec


def encode(payload: Payload, codec: Codec) -> bytes:
    tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in payload.tensors.items()}
    return safetensors.numpy.save(tensors | codec.compress(payload.bulk) | {_COUNTS: payload.counts.astype(np.int64)})


def decode(data: bytes, form: Form, most_examples: int) -> Payload:
    """Read exactly what was asked for, or raise `Refusal`."""
    exact: Forms = {name: ("F32", shape) for name, shape in form.shapes.items()}
    arrays = _read(data, exact | form.codec.forms | {_COUNTS: ("I64", (form.labels,))})
    counts = arrays[_COUNTS]
    if counts.min() < 0 or sum(counts.tolist()) > most_examples:
        raise Refusal(Reason.BAD_COUNT)
    payload = Payload(counts, {name: arrays[name] for name in form.shapes}, form.codec.expand(arrays))
    largest = np.max([np.abs(array).max(initial=0) for array in (payload.bulk, *payload.tensors.values())])
    if not np.isfinite(largest):
        raise Refusal(Reason.NOT_FINITE)
    if largest > LARGEST:
        raise Refusal(Reason.OUT_OF_BOUNDS)
    return payload


def _read(data: bytes, forms: Forms) -> Tensors:
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError:
        raise Refusal(Reason.MALFORMED) from None
    if entries.keys() != forms.keys():
        raise Refusal(Reason.WRONG_SHAPE)
    arrays: Tensors = {}
    for name, (kind, shape) in forms.items():
        entry = entries[name]
        if entry["dtype"] != kind or shape not in (None, tuple(entry["shape"])):
            raise Refusal(Reason.WRONG_SHAPE)
        arrays[name] = np.frombuffer(entry["data"], _TYPES[kind]).reshape(-1 if shape is None else shape)
    return arrays
