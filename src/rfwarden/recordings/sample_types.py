"""How samples are stored, and their conversion to floats of full scale 1."""
# MERGED recordings.plausibility: Noticing samples that cannot be of their stated type.
# MERGED recordings.plausibility: Read rightly, samples are small numbers about zero, so a Gaussian code packs them into well under 8 bits a byte. Read
# MERGED recordings.plausibility: wrongly, they look like random bytes or worse. A type is refused only when another one packs them far better.

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SampleType:
    """One of SigMF's sample types, or WAV's 24-bit one."""

    is_real: bool
    kind: Literal["f", "i", "u"]
    bits: int
    big_endian: bool = False
    swapped: bool = False
    """Q is stored before I."""

    @property
    def name(self) -> str:
        order = "" if self.bits == 8 else "_be" if self.big_endian else "_le"
        return f"{'r' if self.is_real else 'c'}{self.kind}{self.bits}{order}"

    @property
    def values_per_sample(self) -> int:
        return 1 if self.is_real else 2

    @property
    def sample_bytes(self) -> int:
        return self.values_per_sample * self.bits // 8

    def values(self, raw: NDArray[np.uint8]) -> NDArray[Any]:
        """The stored numbers, I and Q interleaved. 24-bit ones fill the top of an int32."""
        if self.bits == 24:
            wide = np.zeros((raw.size // 3, 4), np.uint8)
            wide[:, 1:] = raw.reshape(-1, 3)
            return wide.reshape(-1).view("<i4")
        return raw.view(f"{'>' if self.big_endian else '<'}{self.kind}{self.bits // 8}")

    def samples(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn `values` into complex64 samples, or float32 ones if real. Integers are scaled to full scale 1."""
        if self.swapped:
            values = np.stack((values[1::2], values[::2]), axis=1).reshape(-1)
        # float32 would lose a quiet 32-bit signal beside the midpoint.
        precision = np.float64 if (self.kind, self.bits) == ("u", 32) else np.float32
        floats: NDArray[Any] = values.astype(precision, copy=False)
        if self.kind == "u":
            midpoint = (2**self.bits - 1) / 2
            floats -= midpoint
            floats *= 1 / midpoint
        elif self.kind == "i":
            floats *= 2.0 ** (1 - 8 * values.itemsize)
        single = floats.astype(np.float32, copy=False)
        return single if self.is_real else single.view(np.complex64)


_WIDTHS: dict[Literal["f", "i", "u"], tuple[int, ...]] = {"f": (32, 64), "i": (8, 16, 32), "u": (8, 16, 32)}

SIGMF_TYPES = {
    f"{domain}{kind}{bits}{order}": SampleType(domain == "r", kind, bits, order == "_be" and bits > 8)
    for domain in "cr"
    for kind, widths in _WIDTHS.items()
    for bits in widths
    for order in ("", "_le", "_be")
}
"""By lower-case name. Without a byte order, a name means little-endian."""

TYPE_CHOICES = (
    "cu8, ci8, cu16, ci16, cu32, ci32, cf32 or cf64, with r in place of c for real samples and _be after it "
    "for big-endian ones"
)


# Far above any converter's counts, and low enough that powers fit in float32.
MAX_MAGNITUDE = 1e12


_RIVALS = ("u8", "i8", "i16", "u16", "i32", "f32", "f64", "i16_be", "f32_be")
_PIECES, _PIECE_BYTES, _RUN_BYTES = 8, 2048, 128
_PACKED_REACH_BYTES = 4 << 20  # seeking in a compressed file means decoding it
_GAUSSIAN = 2 * np.pi * np.e  # its entropy is log2(sqrt(this * power))
# Bits a byte. Random bytes cost 8.25, and Gaussian floats 6.6.
_MARGIN, _CONVINCING, _IMPOSSIBLE = 0.9, 7.9, 9.0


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
