"""Modulators that several emitters share. Each is a `Waveform`, made at a sample rate that suits it.

`linear` has PSK, QAM and on-off keying, `fm` has FSK, chirps and analogue FM, and `ofdm` has OFDM and LTE.
A waveform that only one link uses lives with that link.
"""
