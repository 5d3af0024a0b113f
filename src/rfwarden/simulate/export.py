"""Write a scene as SigMF, with its ground truth as annotations."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Samples
from rfwarden.core.atomic import replacing
from rfwarden.core.paths import StrPath
from rfwarden.recordings.sigmf import SIGMF_DATA, SIGMF_META, SIGMF_VERSION
from rfwarden.simulate.choices import require_choice
from rfwarden.simulate.scene import Scene, Truth

DATATYPES = {"cf32": "<f4", "ci16": "<i2", "ci8": "i1", "cu8": "u1"}

# The annotations' generator. It differs from the scanner's, so that `scan --annotate` keeps the ground truth.
RECORDER = "rfwarden simulate"
# Gaussian I or Q passes four times the complex rms once in 60 million samples.
_CREST_FACTOR = 4


def write_scene(scene: Scene, stem: StrPath, datatype: str = "cf32") -> Path:
    """Stream the scene to `stem.sigmf-data`, put its truth in `stem.sigmf-meta`, and return the latter.

    Full scale is the receiver's. If that has none, it leaves room for a collision of the strongest bursts.
    """
    datatype = datatype.removesuffix("_le")
    require_choice("datatype", datatype, DATATYPES)
    stored = np.dtype(DATATYPES[datatype])
    truth = scene.truth()
    document = {
        "global": {
            "core:datatype": datatype + ("_le" if stored.itemsize > 1 else ""),
            "core:sample_rate": float(scene.sample_rate_hz),
            "core:version": SIGMF_VERSION,
            "core:recorder": RECORDER,
            "core:description": f"Simulated with seed {scene.seed}",
        },
        "captures": [{"core:sample_start": 0, "core:frequency": float(scene.center_frequency_hz)}],
        "annotations": [_annotation(burst, scene) for burst in truth],
    }
    full_scale = _full_scale(scene, truth, stored)
    base = os.fspath(stem).removesuffix(SIGMF_META).removesuffix(SIGMF_DATA)
    path = Path(base + SIGMF_META)
    # The data are put in place first, so metadata never describe a file that is missing.
    with replacing(path) as metadata, replacing(Path(base + SIGMF_DATA)) as data:
        metadata.write(f"{json.dumps(document, indent=2)}\n".encode())
        for block in scene.blocks():
            data.write(_encode(block * (1 / full_scale), stored).data)
    return path


def _annotation(burst: Truth, scene: Scene) -> dict[str, Any]:
    start = round(burst.start_s * scene.sample_rate_hz)
    return {
        "core:sample_start": start,
        "core:sample_count": max(round(burst.duration_s * scene.sample_rate_hz), 1),
        "core:freq_lower_edge": scene.center_frequency_hz + burst.low_hz,
        "core:freq_upper_edge": scene.center_frequency_hz + burst.high_hz,
        "core:label": burst.label,
        "core:comment": f"{burst.mode}, {burst.snr_db:.1f} dB in band",
        "core:generator": RECORDER,
    }


def _full_scale(scene: Scene, truth: list[Truth], stored: np.dtype[Any]) -> float:
    """Return the amplitude, over the noise's rms, that is stored as full scale."""
    # Eight bits must still resolve the noise, even if the strongest peaks then clip.
    highest = 128.0 if stored.itemsize == 1 and scene.receiver.bits != 8 else math.inf
    if scene.receiver.full_scale_db is not None:
        return min(10 ** (scene.receiver.full_scale_db / 20), highest)
    strongest = max((10 ** (burst.snr_db / 10) * burst.bandwidth_hz for burst in truth), default=0.0)
    power = 1 + min(len(scene.sources), 2) * strongest / scene.sample_rate_hz
    power += sum(10 ** (each.power_db / 10) for each in scene.all_interference)
    return min(_CREST_FACTOR * math.sqrt(power), highest)


def _encode(samples: Samples, stored: np.dtype[Any]) -> NDArray[Any]:
    parts = samples.view(np.float32)
    if stored.kind != "f":
        limits = np.iinfo(stored)
        levels = (parts + 1) * (limits.max / 2) if stored.kind == "u" else parts * -limits.min
        parts = np.clip(np.rint(levels), limits.min, limits.max)
    return parts.astype(stored, copy=False)
