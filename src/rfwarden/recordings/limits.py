"""Bounds on what a file may ask of us, each well above real use."""

METADATA_BYTES = 128 << 20
ANNOTATIONS = 250_000
"""And as many captures. Ours take about 350 bytes each."""
SIDECAR_BYTES = 1 << 20
ARCHIVE_MEMBERS = 1000
WAV_CHUNKS = 1_000_000
"""A KiwiSDR writes two for each 512 samples, so this is about six hours at 12 kS/s."""

# Receiver noise packs about 10 to 1 at best. The free part lets short, noiseless simulations through.
EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20
