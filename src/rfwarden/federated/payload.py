"""An update's content: the layout of the trained weights as one vector, and its checked encoding as safetensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors
import safetensors.numpy

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.federated.compression import ArraySpecs, Codec
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.settings import Part

_COUNTS = "counts"
LARGEST = 1e8  # far above any honest value, and safe to square and sum
_TYPES = {"F32": "<f4", "I64": "<i8", "U8": "u1"}
_LAYERS: dict[Part, tuple[str, ...]] = {"all": ("",), "top": ("side.", "embedding.", "head."), "head": ("head.",)}
_CONSTANTS = "input."


@dataclass(frozen=True)
class Payload:
    """What a sensor answers, before compression and signing."""

    counts: Integers
    """(labels,) the examples that the sensor claims to have used. Zero means that it does not hold the label."""
    tensors: Tensors
    """Small arrays, which are sent exactly."""
    delta: Floats
    """The one long vector, which may be compressed: the change in the weights or, with statistics, the correlations."""


@dataclass(frozen=True)
class PayloadSchema:
    """The arrays that an answer to a plan must hold."""

    labels: int
    shapes: Mapping[str, tuple[int, ...]]
    codec: Codec


def encode(payload: Payload, codec: Codec) -> bytes:
    tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in payload.tensors.items()}
    return safetensors.numpy.save(tensors | codec.compress(payload.delta) | {_COUNTS: payload.counts.astype(np.int64)})


def decode(data: bytes, schema: PayloadSchema, most_examples: int) -> Payload:
    """Return the payload, or raise `Refusal` unless it fits `schema`, with finite and bounded values and counts.

    >>> from rfwarden.federated.settings import CompressionSettings
    >>> schema = PayloadSchema(1, {}, Codec(2, CompressionSettings()))
    >>> decode(encode(Payload(np.array([5]), {}, np.array([1, np.nan])), schema.codec), schema, most_examples=100)
    Traceback (most recent call last):
    rfwarden.federated.messages.Refusal: not finite
    """
    exact: ArraySpecs = {name: ("F32", shape) for name, shape in schema.shapes.items()}
    arrays = _read(data, exact | schema.codec.array_specs | {_COUNTS: ("I64", (schema.labels,))})
    counts = arrays[_COUNTS]
    if counts.min() < 0 or sum(counts.tolist()) > most_examples:
        raise Refusal(Reason.BAD_COUNT)
    payload = Payload(counts, {name: arrays[name] for name in schema.shapes}, schema.codec.expand(arrays))
    largest = np.max([np.abs(array).max(initial=0) for array in (payload.delta, *payload.tensors.values())])
    if not np.isfinite(largest):
        raise Refusal(Reason.NOT_FINITE)
    if largest > LARGEST:
        raise Refusal(Reason.OUT_OF_BOUNDS)
    return payload


def _read(data: bytes, array_specs: ArraySpecs) -> Tensors:
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError:
        raise Refusal(Reason.MALFORMED) from None
    if entries.keys() != array_specs.keys():
        raise Refusal(Reason.WRONG_SHAPE)
    arrays: Tensors = {}
    for name, (kind, shape) in array_specs.items():
        entry = entries[name]
        if entry["dtype"] != kind or shape not in (None, tuple(entry["shape"])):
            raise Refusal(Reason.WRONG_SHAPE)
        arrays[name] = np.frombuffer(entry["data"], _TYPES[kind]).reshape(-1 if shape is None else shape)
    return arrays


def is_trained(name: str, part: Part) -> bool:
    """Return whether a run with `network.trained = part` changes the array of this name."""
    return name.startswith(_LAYERS[part]) and not name.startswith(_CONSTANTS)


class Layout:
    """Maps the trained weights to and from one float32 vector of `size` values, in the order of their names."""

    def __init__(self, weights: Tensors, part: Part) -> None:
        self._shapes = {name: weights[name].shape for name in sorted(weights) if is_trained(name, part)}
        self._ends = np.cumsum([weights[name].size for name in self._shapes])
        self.size = int(self._ends[-1])

    def flatten(self, weights: Tensors) -> Floats:
        return np.concatenate([weights[name].ravel() for name in self._shapes], dtype=np.float32)

    def restore(self, weights: Tensors, vector: Floats) -> Tensors:
        """Return `weights`, with the trained ones taken from `vector`."""
        restored = dict(weights)
        pieces = np.split(vector.astype(np.float32), self._ends[:-1])
        for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True):
            # Momentum, rounding or a Byzantine sensor could take a variance below zero.
            restored[name] = (np.maximum(piece, 0) if name.endswith(".running_var") else piece).reshape(shape)
        return restored

    @cached_property
    def head_rows(self) -> list[Integers]:
        """For each label, the indices of its row of the head, with its bias, in the vector."""
        places = dict(zip(self._shapes, np.split(np.arange(self.size), self._ends[:-1]), strict=True))
        biases = places["head.bias"]
        return list(np.column_stack((places["head.weight"].reshape(len(biases), -1), biases)))
