"""The shape of an LSNet, shared by the trainer (torch) and the scanner (ONNX Runtime)."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Width = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]
Depth = Annotated[int, Field(ge=1, le=32)]
Size = tuple[int, int]


class Architecture(BaseModel):
    """The defaults are Table II of the LSNet paper."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_channels: int = Field(default=2, ge=1, le=16)
    image_size: Literal[64, 128, 512] = 128
    """The rows of an image."""
    image_columns: Literal[8] | None = Field(default=None, exclude_if=lambda count: not count)
    """None for a square image."""
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    """Channels of the three stages, then of the embedding."""
    depths: tuple[Depth, Depth, Depth] = (3, 4, 6)
    norm: Literal["batch", "group"] = "batch"
    side_inputs: int = Field(default=0, ge=0, le=4096)
    """How many numbers join the image's features before the embedding. The bundled models give it their features."""
    direct_inputs: int = Field(default=0, ge=0, le=4096, exclude_if=lambda count: not count)
    """How many of the measured features join the embedding before the head. Private training uses all."""

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.input_channels, *self.map_size(1)

    def map_size(self, stride: int) -> Size:
        """Return the rows and columns of the feature maps that have this stride."""
        return self.image_size // stride, max((self.image_columns or self.image_size) // stride, 1)
