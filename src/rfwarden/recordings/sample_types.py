"""How samples are stored, and their conversion to floats of full scale 1."""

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
