"""Sensing as it happens: sources, alerts and sinks."""
