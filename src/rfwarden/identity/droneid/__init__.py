"""DJI DroneID, as OcuSync 2 sends it: an OFDM burst that holds one turbo-coded block, and in that a frame.

The format is not published. It was worked out by RUB-SysSec/DroneSecurity and proto17/dji_droneid, and the facts used
here were checked on a real capture of a Mavic Air 2, unless a comment says otherwise.
"""

import numpy as np

from rfwarden.core.arrays import Samples

RATE_HZ, FFT_SIZE, CARRIERS = 15.36e6, 1024, 601
"""The middle carrier is empty."""
PREFIXES = (80, *[72] * 7, 80)
ROOTS = {3: 600, 5: 147}
"""Of the Zadoff-Chu sequences, by symbol."""
DATA_SYMBOLS = [1, 2, 4, 6, 7, 8]
CHANNELS_HZ = (2399.5e6, 2414.5e6, 2429.5e6, 2444.5e6, 2459.5e6, 5756.5e6, 5776.5e6, 5796.5e6)
"""Those on which it has been reported (proto17/dji_droneid). It may have others."""


def zadoff_chu(root: int, length: int) -> Samples:
    """Return the Zadoff-Chu sequence exp(-j pi root n (n + 1) / length), for an odd length."""
    n = np.arange(length)
    return np.exp(-1j * np.pi * (root * n * (n + 1) % (2 * length)) / length).astype(np.complex64)
