"""From a burst to what a model sees of it."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from rfwarden.core.arrays import Floats
from rfwarden.dsp.signature import PARTS
from rfwarden.dsp.snippet import Baseband
from rfwarden.dsp.traces import Traces
from rfwarden.dsp.views import SIZE, VIEWS


@dataclass(frozen=True)
class Example:
    image: Floats
    """(channels, size, size) float32."""
    signature: Floats
    """(features,) float32."""
    snr_db: float


class BurstFrontEnd(BaseModel):
    """Detect, cut out, then make the named views and signature parts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["bursts"] = "bursts"
    views: tuple[str, ...] = Field(default=("spectrogram", "envelope", "frequency"), min_length=1, max_length=16)
    signature: tuple[str, ...] = Field(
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
    )

    @field_validator("views")
    @classmethod
    def _known_views(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= VIEWS.keys():
            raise ValueError(f"the views are {', '.join(VIEWS)}")
        return names

    @field_validator("signature")
    @classmethod
    def _known_parts(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= PARTS.keys():
            raise ValueError(f"the parts of a signature are {', '.join(PARTS)}")
        return names

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return len(self.views), SIZE, SIZE

    @property
    def signature_size(self) -> int:
        return sum(PARTS[name].size for name in self.signature)

    def example(self, baseband: Baseband) -> Example:
        traces = Traces(baseband)
        return Example(
            image=np.stack([VIEWS[name](traces) for name in self.views], dtype=np.float32),
            signature=np.concatenate([PARTS[name].measure(traces) for name in self.signature], dtype=np.float32),
            snr_db=baseband.snr_db,
        )


class WindowFrontEnd(BaseModel):
    """The LSNet paper's: every 16,384 samples of the whole band, with no detector and no signature."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["windows"] = "windows"
    sample_rate_hz: float = Field(gt=0, allow_inf_nan=False)
    """The only rate at which its images mean what they meant in training."""

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return 2, 128, 128

    @property
    def signature_size(self) -> int:
        return 0


FrontEnd = Annotated[BurstFrontEnd | WindowFrontEnd, Field(discriminator="kind")]
