"""Pretraining of the bundled models, on simulated signals alone. `build.rebuild` is the entry point.

`scenes` draws simulated recordings, `corpus` labels the bursts that the detector finds in them, and `build` trains the
network and fits its gallery.
"""
