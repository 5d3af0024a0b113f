"""What every decoder shares: the candidate that it is given, the packet that it returns, and the CRC."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.identity import Identity


class Candidate(NamedTuple):
    """A box of the detector, which may hold a packet, a part of one, or several. It may be a continuous piece."""

    box: Burst
    sample_rate_hz: float
    center_frequency_hz: float | None
    """The frequency at which the box's offset is zero, if that is known."""
    noise_power: float
    """The power of white noise over the whole band, at the density that the floor has at the box."""
    dc: complex
    """The receiver's DC offset, which is still in the samples."""
    read: Callable[[int, int], Samples]
    """Returns the whole band's complex64 samples from one index up to another, and zeros where there are none.

    The box starts at index `box.start_s * sample_rate_hz`. Samples are held from 20 ms before it, and up to the end
    of the stride. The array is shared, and must not be written to.
    """
    exhaustive: bool = False
    """Whether the box is the whole band over a short time, with no noise level, and a packet may be anywhere in it."""


def zero_padded(samples: SampleBuffer, first: int, last: int) -> Samples:
    """Return the samples between two indices of the run, with zeros where none are held."""
    held = samples[max(first - samples.first, 0) : max(last - samples.first, 0)]
    if len(held) == last - first:
        return held
    padded, lead = np.zeros(max(last - first, 0), np.complex64), max(samples.first - first, 0)
    padded[lead : lead + len(held)] = held
    return padded


class Packet(NamedTuple):
    """A broadcast whose CRC passed."""

    identity: Identity
    burst: Burst
    """Where the decoder found it, in the terms of the candidate's box. Like boxes within it are its fragments."""


class Decoder(Protocol):
    """A receiver for one kind of broadcast. Several threads call it at once."""

    least_rate_hz: float
    """It is offered nothing at a lower sample rate."""

    def fits(self, box: Burst) -> bool:
        """Return whether the box could be one of its packets. Every box is asked, so this takes a microsecond."""

    def decode(self, candidate: Candidate) -> list[Packet]:
        """Return the drones' packets in the candidate. Nothing of any other traffic leaves the decoder."""

    def warm_up(self) -> None:
        """Load or compile its kernels."""


@dataclass(frozen=True)
class Crc:
    """A cyclic redundancy check of 8 bits or more.

    >>> hex(Crc(24, 0x864CFB)(b"123456789"))
    '0xcde703'
    """

    bits: int
    polynomial: int
    """Without its highest term, and never reflected."""
    start: int = 0
    """The register's first value, as the register holds it: reflected, if the check is."""
    reflected: bool = False
    """Whether each byte enters with its lowest bit first. The result is then sent with its lowest byte first."""
    final_xor: int = 0

    def __call__(self, data: bytes) -> int:
        register, table = self.start, self._table
        if self.reflected:
            for byte in data:
                register = table[(register ^ byte) & 0xFF] ^ register >> 8
        else:
            shift, mask = self.bits - 8, (1 << self.bits) - 1
            for byte in data:
                register = table[register >> shift ^ byte] ^ (register << 8 & mask)
        return register ^ self.final_xor

    def appended(self, data: bytes) -> bytes:
        """Return the data and then its check, as they are sent."""
        return data + self(data).to_bytes(self.bits // 8, "little" if self.reflected else "big")

    def passes(self, checked: bytes) -> bool:
        """Return whether the bytes end with the check of those before it."""
        return self.appended(checked[: -self.bits // 8]) == checked

    @cached_property
    def _table(self) -> list[int]:
        def remainder(byte: int) -> int:
            register = byte << (self.bits - 8)
            for _ in range(8):
                register = register << 1 ^ (register >> (self.bits - 1)) * (self.polynomial | 1 << self.bits)
            return register

        if self.reflected:
            return [_reversed(remainder(_reversed(byte, 8)), self.bits) for byte in range(256)]
        return [remainder(byte) for byte in range(256)]


def _reversed(value: int, bits: int) -> int:
    return int(f"{value:0{bits}b}"[::-1], 2)
