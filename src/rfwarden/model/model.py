"""Everything that passes from learning to sensing."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Tensors
from rfwarden.core.labels import LONGEST_LABEL
from rfwarden.dsp.front_end import BurstFrontEnd, FrontEnd
from rfwarden.dsp.signature import PARTS
from rfwarden.model.calibration import Calibration, Enrolled
from rfwarden.model.gallery import SPACES, Evidence, Gallery

Label = Annotated[str, Field(min_length=1, max_length=LONGEST_LABEL)]


class Blueprint(BaseModel):
    """What is fixed before training starts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: tuple[Label, ...] = Field(min_length=1)
    drones: tuple[Label, ...] = ()
    """The labels that are drone links."""
    front_end: FrontEnd
    architecture: Architecture

    @property
    def space_sizes(self) -> dict[str, int]:
        sizes = (self.architecture.widths[-1], self.front_end.signature_size)
        return dict(zip(SPACES, sizes, strict=True)) if self.front_end.signature_size else {}

    def leading(self, space: str) -> int:
        """How many of the space's first features are a burst's widths and duration."""
        sized = isinstance(self.front_end, BurstFrontEnd) and self.front_end.signature[0] == "size"
        return PARTS["size"].size if sized and space == "signature" else 0


class Manifest(Blueprint):
    """All of a model that is not an array."""

    thresholds: dict[Evidence, Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    """A burst whose novelty is higher is unknown."""
    wrong_rejections: float | None = Field(ge=0, le=1)
    """The share of held-out examples above the threshold; None if there were none to set it from."""
    data: str
    """What it was trained on, in a sentence, without names of files."""
    epsilon: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The privacy spent; None if training was not private."""
    enrolments: tuple[Enrolled, ...] = Field(default=(), exclude_if=lambda value: not value)
    calibration: Calibration | None = Field(default=None, exclude_if=lambda value: not value)


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    weights: Tensors
    gallery: Gallery
