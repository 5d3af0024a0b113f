"""Compression of a delta: top-k sparsification, 8-bit quantisation, or both.

Top-k keeps the values of largest magnitude, with a Huffman-coded bitmap of their places. Quantisation sends round(127 x
/ max|x|) for each block of values, with the block's scale. `with_error_feedback` sends later what either leaves out.
"""

import math
import zlib
from collections.abc import MutableMapping

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.settings import CompressionSettings

_BLOCK = 256  # values that share a scale
# Keys of a sensor's stored memory.
_UNSENT = "unsent"
_PENDING = "pending"  # the round last answered, and then what that answer left unsent

ArraySpecs = dict[str, tuple[str, tuple[int, ...] | None]]
"""The safetensors type and the shape of each array; None where the length is free."""


class Codec:
    """Compresses float32 vectors of one size. Both ends know the settings, so nothing about them is sent.

    >>> codec = Codec(4, CompressionSettings(top_k=0.5))
    >>> codec.expand(codec.compress(np.array([1, -5, 0.5, 3], np.float32))).tolist()
    [0.0, -5.0, 0.0, 3.0]
    """

    def __init__(self, size: int, settings: CompressionSettings) -> None:
        self._size = size
        self._kept = math.ceil(settings.top_k * size)
        self._sparse = self._kept < size
        self._rounded = settings.bits == 8 and size > 0
        self.is_lossy = self._sparse or self._rounded

    @property
    def array_specs(self) -> ArraySpecs:
        """The arrays that `compress` gives. Their keys are part of the wire format."""
        array_specs: ArraySpecs = {"bulk.mask": ("U8", None)} if self._sparse else {}
        if self._rounded:
            return array_specs | {"bulk.codes": ("U8", None), "bulk.scales": ("F32", (math.ceil(self._kept / _BLOCK),))}
        return array_specs | {"bulk.values": ("F32", (self._kept,))}

    def compress(self, vector: Floats) -> Tensors:
        parts: Tensors = {}
        if self._sparse:
            mask = np.zeros(self._size, bool)
            mask[np.argpartition(np.abs(vector), -self._kept)[-self._kept :]] = True
            parts["bulk.mask"], vector = _deflate(np.packbits(mask)), vector[mask]
        if not self._rounded:
            return parts | {"bulk.values": vector.astype(np.float32)}
        blocks = np.pad(vector, (0, -len(vector) % _BLOCK)).reshape(-1, _BLOCK)
        scales = (np.abs(blocks).max(axis=1) / 127).astype(np.float32)
        with np.errstate(all="ignore"):  # a diverged delta keeps its NaN in the scale, and is refused for it
            codes = np.nan_to_num(np.rint(blocks / scales[:, None]), posinf=0, neginf=0).clip(-127, 127)
        return parts | {"bulk.codes": _deflate(codes.astype(np.int8).ravel()[: len(vector)]), "bulk.scales": scales}

    def expand(self, parts: Tensors) -> Floats:
        """Return the (size,) vector that arrays which fit `array_specs` encode, or raise `Refusal`."""
        if self._rounded:
            codes = _inflate(parts["bulk.codes"], self._kept).view(np.int8)
            with np.errstate(all="ignore"):
                values = codes * np.repeat(parts["bulk.scales"], _BLOCK)[: self._kept]
        else:
            values = parts["bulk.values"]
        if not self._sparse:
            return values
        mask = np.unpackbits(_inflate(parts["bulk.mask"], math.ceil(self._size / 8)), count=self._size).view(bool)
        if np.count_nonzero(mask) != self._kept:
            raise Refusal(Reason.WRONG_SHAPE)
        vector = np.zeros(self._size, np.float32)
        vector[mask] = values
        return vector


def with_error_feedback(delta: Floats, codec: Codec, round_number: int, memory: MutableMapping[str, Floats]) -> Floats:
    """Return the (size,) delta plus what compression left out of earlier ones (Seide et al. 2014).

    A round that is asked again did not count the first answer, as after a restart of either end. So an answer's
    residual takes effect only once another round is asked. `memory` is consistent after each single assignment.
    """
    if _PENDING in memory and memory[_PENDING][0] != round_number:
        memory[_UNSENT] = memory[_PENDING][1:]
    delta = delta + memory.get(_UNSENT, np.float32(0))
    memory[_PENDING] = np.append(np.float32(round_number), delta - codec.expand(codec.compress(delta)))
    return delta


def _deflate(array: np.ndarray) -> np.ndarray:
    # Values are independent, so looking for repeats only costs time and bits.
    packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return np.frombuffer(packer.compress(array.tobytes()) + packer.flush(), np.uint8)


def _inflate(array: np.ndarray, size: int) -> np.ndarray:
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(array.tobytes(), size + 1)
    except zlib.error:
        raise Refusal(Reason.MALFORMED) from None
    if len(data) != size or not unpacker.eof or unpacker.unused_data:
        raise Refusal(Reason.MALFORMED)
    return np.frombuffer(data, np.uint8)
