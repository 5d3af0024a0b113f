"""The detector's thresholds. Each is derived from theory or a standard, or tuned on simulated and real signals."""

from typing import NamedTuple

from rfwarden.dsp.compiled import kernel


class DetectorConfig(NamedTuple):
    """A tuple of floats, as compiled kernels take no dataclass. A level is over the noise unless it says otherwise."""

    false_alarms: float = 1e-9
    """Bursts for each sample of Gaussian noise."""

    # The stream is searched a stride at a time.
    stride_samples: float = 2.0**20
    shortest_stride_s: float = 0.035
    """Tuned: below this, a stride's fixed costs show."""
    longest_stride_s: float = 1.0
    longest_burst_s: float = 2.0
    longest_burst_samples: float = 2.0**22
    """A burst is cut after the shorter of those two, which bounds the memory."""
    brief_s: float = 5e-3
    brief_samples: float = 2.0**15
    """One burst may fill a recording that is within either of those."""

    # Noise floor
    gain_step_s: float = 0.05
    """A flat rise of the band that lasts this long is a change of gain. Derived: ten of Wi-Fi's longest frames."""
    floor_life_s: float = 0.4
    """A floor that still fits is used again for this long, as fitting one costs as much as searching a quiet band."""
    flatness_db: float = 2.5
    """How unevenly a change of gain may lift the band. Tuned."""
    stopband_db: float = -30.0
    """Of the passband's noise. What lies deeper in a filter's stopband is an alias. Tuned."""
    spur_db: float = 0.8
    """A bin that stands this far above its neighbours keeps its own floor. Tuned."""

    # Continuous signals
    plateau_db: float = 4.0
    """A rise of the floor over the frequencies around it that may be a signal. Tuned: above a passband's ripple."""
    sure_plateau_db: float = 6.0
    passband_db: float = 22.0
    """Centred noise this far above the rest of the band is a filter's passband. Tuned."""
    offset_passband_db: float = 35.0
    """The same for noise that is not centred, as in a radio's audio output. Tuned."""
    longest_symbol_s: float = 3e-4
    """Of OFDM. Derived: DVB-T's 2k mode has 224 us, and LTE, Wi-Fi and drones' links have less."""
    line_db: float = 13.0
    """A lasting line that is fainter than this is taken for a spur. Tuned."""
    continuous_db: float = 2.0
    """The faintest continuous signal. Tuned."""
    longest_pause_s: float = 3e-4
    """Derived: an idle LTE cell pauses for 214 us between its reference symbols."""
    flicker_db: float = 12.0
    """The most that the sidebands of FM reach outside its band, unless they last. Tuned."""
    load_db: float = 5.0
    """How far traffic lifts a cell that pauses over its usual level, beyond the clutter map's headroom. Tuned."""

    # Box fit
    edge_db: float = -7.0
    """Of a burst's level, where it ends in time, and its core in frequency. Tuned."""
    skirt_db: float = -13.0
    """Of a burst's peak, down to which its box takes in what starts and stops with it. Tuned."""
    narrow_gap_cycles: float = 200.0
    wide_gap_cycles: float = 80.0
    """The longest silence inside a burst, times its bandwidth: 10 ms at 20 kHz, and under Wi-Fi's SIFS at 17 MHz."""
    narrow_hz: float = 50e3
    """Up to this width, the first of those holds."""
    longest_gap_s: float = 0.02
    widest_shift_hz: float = 2.5e6
    """How far the tones of FSK, or the ends of a chirp, may lie apart."""
    tone_db: float = -11.0
    """The weakest tone of FSK, relative to the strongest. Tuned."""
    steady_power_db: float = 4.0
    """How much the power of a signal may change as it moves in frequency. Tuned."""

    # Leakage
    leakage_db: float = -20.0
    """Of a burst's peak. Anything weaker that starts and stops with the burst comes from it, as its IQ image does."""
    harmonic_db: float = -8.0
    """The same for a long burst, with which nothing coincides by chance. Derived: clipping gives -9.5 dB."""

    # Filters
    faintest_db: float = -8.0
    """The lowest SNR in a box. Tuned: real noise is never as even as its model."""
    faintest_wide_db: float = -5.0
    """The same over more than a few bins, where real floors wander by a decibel. Tuned."""
    ghost_db: float = -40.0
    """Of a burst's density. What lies within its time and is fainter than this is the receiver's own product. Tuned."""
    fragment_db: float = -17.0
    """Of a burst's energy. Anything smaller and fainter at its edge is a part of it. Tuned."""


DEFAULT_CONFIG = DetectorConfig()


@kernel
def ratio(level_db: float) -> float:
    """Return the power ratio of a level in dB."""
    return 10.0 ** (level_db / 10.0)
