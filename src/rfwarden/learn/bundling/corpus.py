"""A bundled model's examples, made in cached shards so that an interrupted build goes on."""

import hashlib
import zlib
from dataclasses import dataclass, fields
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import rfwarden
from rfwarden.core.arrays import Flags, Floats
from rfwarden.core.progress import Progress
from rfwarden.learn.bundling.harvest import harvest
from rfwarden.learn.bundling.syllabus import Syllabus
from rfwarden.store.cache import Cache

_SHARD = 2000
_HELD_OUT_EVERY = 12  # shards


@dataclass(frozen=True)
class Corpus:
    images: Floats
    signatures: Floats
    snrs_db: Floats
    labels: NDArray[np.str_]
    """Empty for background: strangers, and scraps of signals."""
    modes: NDArray[np.str_]
    sources: NDArray[np.str_]
    """The emitter that the burst came from, also where it is only a scrap."""
    held_out: Flags


def corpus(syllabus: Syllabus, examples: int, store: Cache, progress: Progress) -> Corpus:
    """A smaller corpus is the beginning of a larger one. Whole shards are held out, so no lesson is on both sides."""
    root = Path(rfwarden.__file__).parent
    sources = [
        *root.glob("dsp/*.py"),
        *root.glob("simulate/**/*.py"),
        root / "scan/stream.py",
        *(Path(__file__).with_name(name) for name in ("curriculum.py", "harvest.py", "lookalikes.py")),
    ]
    recipe = b"".join(path.read_bytes() for path in sorted(sources)) + syllabus.front_end.model_dump_json().encode()
    size, shards = min(_SHARD, examples // 2), []
    total = examples // size
    for index in range(total):
        progress("Simulating", index, total)
        key = f"{syllabus.name}-{hashlib.sha256(recipe).hexdigest()[:16]}-{size}-{index}"
        folder = store.entry(key, partial(_write_shard, syllabus, index, size))
        shards.append([np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(Corpus)])
    progress("Simulating", total, total)
    return Corpus(*map(np.concatenate, zip(*shards, strict=True)))


def _write_shard(syllabus: Syllabus, index: int, size: int, folder: Path) -> None:
    rng = np.random.default_rng([zlib.crc32(syllabus.name.encode()), index])
    harvests = (
        each for _ in count() for each in harvest(syllabus.lesson(rng), syllabus.front_end, syllabus.caution, rng)
    )
    rows = [
        (e.image.astype(np.float16), e.signature, e.snr_db, *names, index % _HELD_OUT_EVERY == 1)
        for e, names in islice(harvests, size)
    ]
    for field, column in zip(fields(Corpus), zip(*rows, strict=True), strict=True):
        np.save(folder / f"{field.name}.npy", np.array(column))
