"""Noticing samples that cannot be of their stated type.

Read rightly, samples are small numbers about zero, so a Gaussian code packs them into well under 8 bits a byte. Read
wrongly, they look like random bytes or worse. A type is refused only when another one packs them far better.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.recording import MAX_MAGNITUDE, Recording
from rfwarden.recordings.sample_types import SIGMF_TYPES, SampleType
from rfwarden.recordings.storage import expanded

_RIVALS = ("u8", "i8", "i16", "u16", "i32", "f32", "f64", "i16_be", "f32_be")
_PIECES, _PIECE_BYTES, _RUN_BYTES = 8, 2048, 128
_PACKED_REACH_BYTES = 4 << 20  # seeking in a compressed file means decoding it
_GAUSSIAN = 2 * np.pi * np.e  # its entropy is log2(sqrt(this * power))
# Bits a byte. Random bytes cost 8.25, and Gaussian floats 6.6.
_MARGIN, _CONVINCING, _IMPOSSIBLE = 0.9, 7.9, 9.0


def check_sample_type(recording: Recording, is_packed: bool) -> None:
    stated = recording.sample_type
    if (likely := likely_type(_probe(recording, is_packed), stated)) is None:
        return
    # A header is right about the width. But WAV has no signed 8-bit type, and some recorders store one all the same.
    if recording.origins.format == "header" and not likely.bits == stated.bits == 8:
        return
    confirm = f"give --format {stated.name}" if recording.origins.format != "flag" else "also say so in its extension"
    raise InputError(
        recording.data_path,
        f"its samples cannot be {stated.name}, as its {recording.origins.format} says: they look like {likely.name}",
        f"Give --format {likely.name}. If they really are {stated.name}, {confirm}",
    )


def likely_type(raw: NDArray[np.uint8], stated: SampleType) -> SampleType | None:
    """A type that explains `raw`, a multiple of 8 bytes, far better than `stated` does."""
    words = raw.view(np.uint64)
    raw = words[words != 0].view(np.uint8)  # silence suits every type
    raw = raw[: len(raw) // _RUN_BYTES * _RUN_BYTES]
    if len(raw) < _PIECE_BYTES or stated.bits == 24:
        return None
    with np.errstate(all="ignore"):
        numbers = _numbers(raw, stated)
        if stated.kind != "f" and _is_clipped(numbers, stated):
            return None
        sound_floats = stated.kind == "f" and np.mean(np.abs(numbers) <= MAX_MAGNITUDE) > 0.99
        own_cost = _kindest_cost(numbers, stated)
        best, bar = None, min(own_cost - _MARGIN, _CONVINCING)
        # A narrow converter's counts, scaled up and corrected, have a small low byte too. The wrong order is random.
        in_order = stated.kind != "f" and stated.bits > 8 and own_cost < _CONVINCING
        for rival in (SIGMF_TYPES[stated.name[0] + name] for name in _RIVALS):
            if sound_floats and (rival.kind != "f" or rival.bits > stated.bits):
                continue
            if in_order and (rival.kind, rival.bits) == (stated.kind, stated.bits):
                continue
            other = _numbers(raw, rival)
            if (cost := _cost(other, rival)) < bar and _is_lifelike(other):
                is_excused = stated.kind != "f" and _is_coarse(numbers, stated, rival)
                best, bar = (best, bar) if is_excused else (rival, cost)
    return best


def _probe(recording: Recording, is_packed: bool) -> NDArray[np.uint8]:
    frame_bytes = recording.frame_bytes
    size = recording.samples * frame_bytes
    step = max((min(size, _PACKED_REACH_BYTES) if is_packed else size) // _PIECES // 16 * 16, _PIECE_BYTES)
    pieces = []
    with expanded(recording.data_path, recording.zip_member) as file:
        for start in range(0, size, step)[:_PIECES]:
            piece = b""
            while (position := start + len(piece)) < (stop := min(start + _PIECE_BYTES, size)):
                segment = recording.segment_at(position // frame_bytes)
                file.seek(segment.start_byte + position - segment.start_sample * frame_bytes)
                count = min(stop, (segment.start_sample + segment.sample_count) * frame_bytes) - position
                piece += file.read(count).ljust(count, b"\0")
            pieces.append(piece[: len(piece) // 16 * 16])
    return np.frombuffer(b"".join(pieces), np.uint8)


def _numbers(raw: NDArray[np.uint8], stored: SampleType) -> NDArray[Any]:
    return stored.values(raw).astype(np.float64) - (2 ** (stored.bits - 1) if stored.kind == "u" else 0)


def _cost(numbers: NDArray[Any], stored: SampleType) -> float:
    """Bits a byte, with a power of its own for each short run."""
    size = stored.bits // 8
    runs = numbers.reshape(-1, _RUN_BYTES // size)
    if stored.kind != "f":
        pairs = numbers.reshape(-1, 2)
        power = np.mean((pairs - pairs.mean(axis=0)).reshape(runs.shape) ** 2, axis=1)  # a DC offset costs nothing
        return float(np.mean(np.log2(np.sqrt(_GAUSSIAN * power) + 1))) / size
    spread = np.sqrt(_GAUSSIAN * np.mean(runs**2, axis=1, keepdims=True))
    bits = np.log2(spread / np.abs(runs)) + np.finfo(f"f{size}").nmant + 0.5
    costs = np.where(np.abs(runs) <= MAX_MAGNITUDE, np.fmin(bits / size, _IMPOSSIBLE), _IMPOSSIBLE)[runs != 0]
    return float(costs.mean()) if costs.size else _IMPOSSIBLE


def _kindest_cost(numbers: NDArray[Any], stored: SampleType) -> float:
    """For the stated type, which gets the benefit of the doubt: a slow signal, or a quiet Q, is not random either."""
    if stored.kind == "f":
        return _cost(numbers, stored)
    pairs, size = numbers.reshape(-1, 2), stored.bits // 8
    steps = np.diff(pairs, axis=0, append=pairs[-1:])
    powers = (
        np.mean(each.reshape(-1, _RUN_BYTES // size // 2, 2) ** 2, axis=1)
        for each in (pairs - pairs.mean(axis=0), steps)
    )
    lanes = np.min([np.log2(np.sqrt(_GAUSSIAN * power) + 1).mean(axis=0) / size for power in powers], axis=0)
    # But the high bytes of wider samples pass for a quiet Q, beside an I that is random.
    return float(lanes.mean()) if lanes.max() < _CONVINCING else _cost(numbers, stored)


def _is_lifelike(numbers: NDArray[Any]) -> bool:
    """Finite, of several levels, and with I and Q alike in size and each on both sides of zero."""
    negative = np.mean(numbers.reshape(-1, 2) < 0, axis=0)
    balanced = negative.min() > 0.02 and negative.max() < 0.98
    sizes = numbers.reshape(-1, 2).std(axis=0)
    balanced &= sizes.max() < 4 * sizes.min()
    return bool(balanced and np.abs(numbers).max() <= MAX_MAGNITUDE and len(np.unique(numbers)) > 2)


def _is_clipped(numbers: NDArray[Any], stored: SampleType) -> bool:
    """I and Q pile up on both rails. So does noise of the other sign convention, but that has shoulders."""
    pairs = (numbers.reshape(-1, 2) + 0.5) / 2 ** (stored.bits - 8)
    from_rail = 128 - np.abs(pairs)
    on_rail, on_shoulder = from_rail < 1, (from_rail >= 1) & (from_rail < 4)
    shares = [np.mean(on_rail & side, axis=0) for side in (pairs < 0, pairs > 0)]
    return bool(np.min(shares) > 0.05 and on_shoulder.sum() < 0.1 * on_rail.sum() and np.mean(from_rail > 8) > 0.01)


def _is_coarse(numbers: NDArray[Any], stated: SampleType, rival: SampleType) -> bool:
    """Whether true integers would look like the rival's, as they have few levels."""
    levels = len(np.unique(numbers))
    if rival.kind == "f":  # a noiseless simulation
        return levels < 16
    if rival.bits < stated.bits or (rival.bits == stated.bits and rival.big_endian != stated.big_endian):
        # A narrow converter's counts, scaled up.
        kept_bits = min(rival.bits, stated.bits // 2)
        return levels <= 2 * len(np.unique(numbers // 2 ** (stated.bits - kept_bits)))
    return False
