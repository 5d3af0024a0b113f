"""Pretraining of the bundled models, on simulated signals alone."""
