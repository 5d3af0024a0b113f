from types import SimpleNamespace

import numpy as np
import pytest

from rfwarden.live.waterfall import LOWEST_DB, Waterfall

RATE_HZ = 2.048e6
TONE = (0.1 * np.exp(2j * np.pi * 400e3 / RATE_HZ * np.arange(8192)) + 0.5).astype(np.complex64)


@pytest.mark.parametrize("usable_share", [None, 0.75])
def test_a_tone_has_its_level_and_frequency_at_each_tuning_and_the_dc_spike_is_gone(usable_share):
    plan = usable_share and SimpleNamespace(radio=SimpleNamespace(usable_share=usable_share))
    waterfall, tunings_hz = Waterfall(RATE_HZ, 1, plan), [868e6, 868e6, 915e6, 433e6]
    rows = [row for turn, hz in enumerate(tunings_hz) for row in waterfall.rows(turn * len(TONE), TONE, hz)]
    assert [(row.radio, row.start_s, row.duration_s) for row in rows] == [(1, 0, 0.008), (1, 0.008, 0.004)]
    for row, centre_hz in zip(rows, (868e6, 915e6), strict=True):
        peak = np.argmax(list(row.levels))
        assert row.levels[peak] + LOWEST_DB == -20
        assert row.low_hz + (peak + 0.5) * 4e3 == centre_hz + 400e3
        assert row.high_hz - row.low_hz == (usable_share or 1) * RATE_HZ
