import numpy as np
import pytest
from scipy import signal

from rfwarden.dsp.features.downconversion import RealToComplex


@pytest.mark.parametrize("block", [7, 1000, 5000])
def test_a_real_stream_becomes_its_analytic_signal_at_half_the_rate(block):
    time = np.arange(4000)
    real = (np.cos(2 * np.pi * 0.1 * time) + np.sin(2 * np.pi * 0.35 * time)).astype(np.float32)
    converter = RealToComplex()
    out = np.concatenate([*(converter.feed(real[i : i + block]) for i in range(0, 4000, block)), converter.finish()])
    expected = (signal.hilbert(real) * (-1j) ** time)[::2]
    np.testing.assert_allclose(out[100:-100], expected[100:-100], atol=2e-3)
