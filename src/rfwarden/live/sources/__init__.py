"""Where a live sensor's samples come from."""

from rfwarden.live.sources.opening import open_source
from rfwarden.live.sources.source import Source

__all__ = ["Source", "open_source"]
