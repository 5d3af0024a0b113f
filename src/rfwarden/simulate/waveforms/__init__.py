"""Baseband waveforms, each made at a rate that suits it."""
