"""Front ends, which make a model's inputs from a signal, and the examples that they make."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator
from scipy import fft

from rfwarden.core.arrays import Flags, Floats, Integers, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features import log_power
from rfwarden.dsp.features.downconversion import Baseband
from rfwarden.dsp.features.parts import PARTS
from rfwarden.dsp.features.traces import Traces
from rfwarden.dsp.features.views import SIZE, VIEWS

FRONT_END_VERSION = 1
"""The newest definition of the features and images. tests/model/test_golden.py holds each version to its numbers."""
WINDOW_SAMPLES = 128 * 128
# Written out, as importing scipy.signal would slow the start of every command.
_TUKEY = np.sin(np.pi / 2 * np.minimum(np.minimum(np.arange(128), np.arange(128, 0, -1)) / 16, 1)) ** 2


@dataclass(frozen=True)
class Example:
    """What a model sees of one burst."""

    image: Floats
    """(channels, size, size) float32."""
    features: Floats
    """(features,) float32."""
    snr_db: float


@dataclass(frozen=True)
class ExampleSet:
    """The labelled examples that one sensor holds. The arrays may be memory-mapped."""

    images: Floats
    """(n, channels, size, size) float16."""
    features: Floats
    """(n, features)"""
    labels: Integers
    """(n,) indices into the run's labels."""
    held_out: Flags
    """(n,) whether the example's recording is kept out of training, to set the threshold."""
    units: Integers | None = None
    """(n,) the protected unit that each example came from. None if each has one of its own."""

    @property
    def unit_of_each(self) -> Integers:
        return np.arange(len(self.labels)) if self.units is None else self.units

    def take(self, rows: Integers) -> "ExampleSet":
        units = None if self.units is None else self.units[rows]
        return ExampleSet(self.images[rows], self.features[rows], self.labels[rows], self.held_out[rows], units)


def joined(parts: Sequence[ExampleSet]) -> ExampleSet:
    """Return the sets as one, in memory and without their units."""
    names = ("images", "features", "labels", "held_out")
    return ExampleSet(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


class _Versioned(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)

    # Version 1 is not written, so the signatures and hashes of what was stored without one stay valid.
    version: int = Field(default=1, ge=1, le=FRONT_END_VERSION, exclude_if=lambda version: version == 1)
    """The definition of the features and images that the model was trained on."""


class BurstFrontEnd(_Versioned):
    """The default front end: the named views and parts of the features, of each detected and down-converted burst.

    >>> front_end = BurstFrontEnd(views=("spectrogram",), parts=("size", "shape"))
    >>> front_end.image_shape, front_end.feature_count
    ((1, 64, 64), 20)
    """

    kind: Literal["bursts"] = "bursts"
    views: tuple[str, ...] = Field(default=("spectrogram", "envelope", "frequency"), min_length=1, max_length=16)
    parts: tuple[str, ...] = Field(
        default=(
            "size",
            "shape",
            "amplitudes",
            "lines",
            "envelope",
            "frequency",
            "repeats",
            "pulses",
            "framing",
            "tones",
            "clocks",
            "prefix",
        ),
        min_length=1,
        max_length=32,
        validation_alias="signature",
        serialization_alias="signature",
    )

    @field_validator("views")
    @classmethod
    def _known_views(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= VIEWS.keys():
            raise ValueError(f"the views are {', '.join(VIEWS)}")
        return names

    @field_validator("parts")
    @classmethod
    def _known_parts(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= PARTS.keys():
            raise ValueError(f"the parts of the features are {', '.join(PARTS)}")
        return names

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return len(self.views), SIZE, SIZE

    @property
    def feature_count(self) -> int:
        return sum(PARTS[name].size for name in self.parts)

    def example(self, baseband: Baseband) -> Example:
        traces = Traces(baseband)
        return Example(
            image=np.array([VIEWS[name](traces) for name in self.views], np.float32),
            features=self._measured(traces),
            snr_db=baseband.snr_db,
        )

    def features(self, baseband: Baseband) -> Floats:
        """Return the features of `example`, without the cost of its images."""
        return self._measured(Traces(baseband))

    def _measured(self, traces: Traces) -> Floats:
        return np.concatenate([PARTS[name].measure(traces) for name in self.parts], dtype=np.float32)


class WindowFrontEnd(_Versioned):
    """An image of each window of the whole band, with no detector and no features."""

    kind: Literal["windows"] = "windows"
    sample_rate_hz: float = Field(gt=0, allow_inf_nan=False)
    """The only rate at which its images mean what they meant in training."""
    image: Literal["stft", "log-power"] = Field(default="stft", exclude_if=lambda image: image == "stft")
    """The LSNet paper's complex STFT, or the channels of `log_power`."""

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return (2, 128, 128) if self.image == "stft" else (log_power.CHANNELS, log_power.BINS, log_power.COLUMNS)

    @property
    def feature_count(self) -> int:
        return 0

    def example(self, window: Samples) -> Example:
        """Return the example of `WINDOW_SAMPLES` samples."""
        if self.image == "stft":
            return window_example(window)
        power = log_power.window_power(window)
        snr_db = _snr_db(power.mean(), float(np.median(power)) / log_power.MEDIAN_NOISE)
        return Example(log_power.log_power_images(power[None])[0], np.empty(0, np.float32), snr_db)


FrontEnd = Annotated[BurstFrontEnd | WindowFrontEnd, Field(discriminator="kind")]


def windows(blocks: Iterable[Samples], front_end: WindowFrontEnd) -> Iterator[tuple[Burst, Example]]:
    """Yield each whole window of the stream, as a burst that fills the band."""
    held, sample_rate_hz = SampleBuffer(), front_end.sample_rate_hz
    duration_s = WINDOW_SAMPLES / sample_rate_hz
    for block in blocks:
        held.append(block)
        while len(held) >= WINDOW_SAMPLES:
            example, start_s = front_end.example(held[:WINDOW_SAMPLES]), held.first // WINDOW_SAMPLES * duration_s
            yield Burst(start_s, duration_s, 0.0, sample_rate_hz, example.snr_db), example
            held.drop(WINDOW_SAMPLES)


def window_example(window: Samples) -> Example:
    """Return the real and imaginary parts of a 128-point Tukey STFT, rows in FFT order, at unit power."""
    spectra = fft.fft(window.reshape(128, 128) * _TUKEY).T
    spectra /= np.sqrt(np.mean(np.abs(spectra) ** 2)) + 1e-30
    power, image = np.abs(spectra) ** 2, np.stack((spectra.real, spectra.imag), dtype=np.float32)
    return Example(image, np.empty(0, np.float32), _snr_db(power.mean(), np.median(power) / np.log(2)))


def _snr_db(total: float, noise: float) -> float:
    """Return the SNR over the whole band, from -30 to 100 dB."""
    return float(10 * np.log10(max((total - noise) / (noise + 1e-10 * total), 1e-3))) if total else -30.0
