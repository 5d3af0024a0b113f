"""An update's content, and its bytes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors
import safetensors.numpy

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.messages import Reason, Refusal

Shapes = Mapping[str, tuple[int, ...]]
_COUNTS = "counts"
_LARGEST = 1e8  # far above any honest value, and safe to square and sum


@dataclass(frozen=True)
class Payload:
    counts: Integers
    """(labels,) the examples that the sensor claims to have used. Zero means that it does not hold the label."""
    tensors: Tensors


def encode(payload: Payload) -> bytes:
    tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in payload.tensors.items()}
    return safetensors.numpy.save({**tensors, _COUNTS: payload.counts.astype(np.int64)})


def decode(data: bytes, shapes: Shapes, labels: int, most_examples: int) -> Payload:
    """Read exactly the tensors that were asked for, or raise `Refusal`."""
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError:
        raise Refusal(Reason.MALFORMED) from None
    wanted = {name: ("F32", shape) for name, shape in shapes.items()} | {_COUNTS: ("I64", (labels,))}
    if {name: (entry["dtype"], tuple(entry["shape"])) for name, entry in entries.items()} != wanted:
        raise Refusal(Reason.WRONG_SHAPE)
    counts = np.frombuffer(entries[_COUNTS]["data"], "<i8")
    if counts.min() < 0 or sum(counts.tolist()) > most_examples:
        raise Refusal(Reason.BAD_COUNT)
    tensors: Tensors = {name: np.frombuffer(entries[name]["data"], "<f4").reshape(shapes[name]) for name in shapes}
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise Refusal(Reason.NOT_FINITE)
    if any(np.abs(array).max(initial=0) > _LARGEST for array in tensors.values()):
        raise Refusal(Reason.OUT_OF_BOUNDS)
    return Payload(counts, tensors)
