"""Sample types: their conversion to floats of full scale 1, and a check that bytes fit their stated type.

The check is a minimum description length test. Read as the right type, samples are small numbers about zero, and a
Gaussian code of variance P stores each in log2(sqrt(2 pi e P)) bits: well under 8 bits per byte. Read as a wrong type,
they cost as much as random bytes or more. A type is refused only when another one costs far less.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Far above any converter's counts, and low enough that powers fit in float32.
MAX_MAGNITUDE = 1e12


@dataclass(frozen=True)
class SampleType:
    """One of SigMF's sample types, WAV's 24-bit one, or the packed 12-bit one."""

    is_real: bool
    kind: Literal["f", "i", "u"]
    bits: int
    big_endian: bool = False
    swapped: bool = False
    """Q is stored before I."""
    spare_bits: int = 0
    """High bits of an integer that only repeat its sign, and so lower full scale."""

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
        """Return the numbers stored in `raw`, with I and Q interleaved. Those of 12 or 24 bits fill a word's top."""
        if self.bits == 12:  # SoapySDR's CS12: three bytes, little-endian, hold I and then Q
            low, middle, high = raw.reshape(-1, 3).T.astype(np.uint16, order="C")
            return np.stack((middle << 12 | low << 4, high << 8 | middle & 0xF0), axis=1).reshape(-1).view(np.int16)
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
            floats *= 2.0 ** (1 + self.spare_bits - 8 * values.itemsize)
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

_OTHER_SPELLINGS = {"cs": "ci", "sc": "ci", "uc": "cu", "fc": "cf", "rs": "ri"}
NAMED_TYPES = {
    **SIGMF_TYPES,
    **{
        other + name[2:]: stored
        for other, own in _OTHER_SPELLINGS.items()
        for name, stored in SIGMF_TYPES.items()
        if name.startswith(own)
    },
    **dict.fromkeys(("ci12", "ci12_le", "cs12"), SampleType(False, "i", 12)),
    "complex64": SIGMF_TYPES["cf32"],
    "complex128": SIGMF_TYPES["cf64"],
}
"""What `--format` takes: SigMF's names, and those of SoapySDR and rtl_433 (cs16), UHD (sc16, fc32) and NumPy."""


def either_domain(word: str) -> str | None:
    """Return SigMF's name for a number type that does not say whether samples are real: i16 for s16 or int16."""
    match = re.fullmatch(r"(?:(f)(?:loat)?|(u)(?:int)?|s|i|int)(\d+)", word.lower())
    name = match and f"{match[1] or match[2] or 'i'}{match[3]}"
    return name if f"c{name}" in SIGMF_TYPES else None


TYPE_CHOICES = (
    "cu8, ci8, cu16, ci16, cu32, ci32, cf32 or cf64, with r in place of c for real samples and _be after it "
    "for big-endian ones"
)


_CANDIDATES = ("u8", "i8", "i16", "u16", "i32", "f32", "f64", "i16_be", "f32_be")
_MIN_BYTES = 2048  # fewer are too few to judge
_RUN_BYTES = 128  # each run of this length has a power of its own
_TWO_PI_E = 2 * np.pi * np.e
# Costs in bits per byte, tuned. For comparison, random bytes cost 8.25 and Gaussian floats 6.6.
_MARGIN = 0.9  # by which a candidate must beat the stated type
_CONVINCING = 7.9  # a cost below this is not that of random bytes
_IMPOSSIBLE = 9.0  # of a float that is not finite or is far too large


def likely_type(raw: NDArray[np.uint8], stated: SampleType) -> SampleType | None:
    """Return a type that fits the bytes far better than `stated`, or None. `raw` is a multiple of 8 bytes long."""
    words = raw.view(np.uint64)
    raw = words[words != 0].view(np.uint8)  # silence suits every type
    raw = raw[: len(raw) // _RUN_BYTES * _RUN_BYTES]
    if len(raw) < _MIN_BYTES or stated.bits in (12, 24):
        return None
    with np.errstate(all="ignore"):
        numbers = _numbers(raw, stated)
        if stated.kind != "f" and _is_clipped(numbers, stated):
            return None
        valid_floats = stated.kind == "f" and np.mean(np.abs(numbers) <= MAX_MAGNITUDE) > 0.99
        own_cost = _stated_cost(numbers, stated)
        best, best_cost = None, min(own_cost - _MARGIN, _CONVINCING)
        # The wrong byte order looks random. A narrow ADC's counts, scaled up and corrected, may fit both orders.
        is_right_byte_order = stated.kind != "f" and stated.bits > 8 and own_cost < _CONVINCING
        for candidate in (SIGMF_TYPES[stated.name[0] + name] for name in _CANDIDATES):
            if valid_floats and (candidate.kind != "f" or candidate.bits > stated.bits):
                continue
            if is_right_byte_order and (candidate.kind, candidate.bits) == (stated.kind, stated.bits):
                continue
            other = _numbers(raw, candidate)
            if (cost := _cost(other, candidate)) < best_cost and _looks_like_iq(other):
                is_false_match = stated.kind != "f" and _is_coarse(numbers, stated, candidate)
                if not is_false_match:
                    best, best_cost = candidate, cost
    return best


def _numbers(raw: NDArray[np.uint8], stored: SampleType) -> NDArray[Any]:
    """Return the stored numbers as float64, with unsigned ones centred on zero."""
    return stored.values(raw).astype(np.float64) - (2 ** (stored.bits - 1) if stored.kind == "u" else 0)


def _cost(numbers: NDArray[Any], stored: SampleType) -> float:
    """Return the description length in bits per byte, under a Gaussian code fitted to each short run."""
    size = stored.bits // 8
    runs = numbers.reshape(-1, _RUN_BYTES // size)
    if stored.kind != "f":
        pairs = numbers.view(complex)
        centred = (pairs - pairs.mean()).view(float)  # a DC offset costs nothing
        return float(np.log2(_spreads(centred.reshape(runs.shape)) + 1).mean()) / size
    spread = _spreads(runs)[:, None]
    bits = np.log2(spread / np.abs(runs)) + np.finfo(f"f{size}").nmant + 0.5
    costs = np.where(np.abs(runs) <= MAX_MAGNITUDE, np.fmin(bits / size, _IMPOSSIBLE), _IMPOSSIBLE)[runs != 0]
    return float(costs.mean()) if costs.size else _IMPOSSIBLE


def _spreads(runs: NDArray[Any]) -> NDArray[Any]:
    """Return sqrt(2 pi e P) of each run, which lies along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...n,...n->...", runs, runs) * (_TWO_PI_E / runs.shape[-1])))


def _stated_cost(numbers: NDArray[Any], stored: SampleType) -> float:
    """Return a cost that favours the stated type: I and Q are coded apart, as values or as first differences.

    So a narrowband signal, or one with a quiet Q, is not taken for random bytes.
    """
    if stored.kind == "f":
        return _cost(numbers, stored)
    pairs, size = numbers.view(complex), stored.bits // 8
    codes = np.array([pairs - pairs.mean(), np.diff(pairs, append=pairs[-1])])
    runs = np.array([codes.real, codes.imag]).reshape(2, 2, -1, _RUN_BYTES // size // 2)
    lanes = np.log2(_spreads(runs) + 1).mean(axis=2).min(axis=1) / size
    # The high bytes of wider samples look like a quiet Q beside a random I, so both must be convincing.
    return float(lanes.mean()) if lanes.max() < _CONVINCING else _cost(numbers, stored)


def _looks_like_iq(numbers: NDArray[Any]) -> bool:
    """Whether the numbers are finite and of several levels, with I and Q alike in size and each of both signs."""
    negative = np.mean(numbers.reshape(-1, 2) < 0, axis=0)
    balanced = negative.min() > 0.02 and negative.max() < 0.98
    sizes = numbers.reshape(-1, 2).std(axis=0)
    balanced &= sizes.max() < 4 * sizes.min()
    return bool(balanced and np.abs(numbers).max() <= MAX_MAGNITUDE and len(np.unique(numbers)) > 2)


def _is_clipped(numbers: NDArray[Any], stored: SampleType) -> bool:
    """Whether I and Q pile up at both ends of the range, as in an overloaded ADC.

    Noise read with the wrong signedness piles up there too, but it also fills the levels just inside the ends.
    """
    pairs = (numbers.reshape(-1, 2) + 0.5) / 2 ** (stored.bits - 8)
    from_rail = 128 - np.abs(pairs)
    on_rail, on_shoulder = from_rail < 1, (from_rail >= 1) & (from_rail < 4)
    if not on_rail.any():
        return False
    shares = [np.mean(on_rail & side, axis=0) for side in (pairs < 0, pairs > 0)]
    return bool(np.min(shares) > 0.05 and on_shoulder.sum() < 0.1 * on_rail.sum() and np.mean(from_rail > 8) > 0.01)


def _is_coarse(numbers: NDArray[Any], stated: SampleType, candidate: SampleType) -> bool:
    """Whether integers of the stated type have so few levels that they would fit the candidate by accident."""
    levels = len(np.unique(numbers))
    if candidate.kind == "f":  # a noiseless simulation
        return levels < 16
    if candidate.bits < stated.bits or (candidate.bits == stated.bits and candidate.big_endian != stated.big_endian):
        # A narrow converter's counts, scaled up.
        kept_bits = min(candidate.bits, stated.bits // 2)
        return levels <= 2 * len(np.unique(numbers // 2 ** (stated.bits - kept_bits)))
    return False
