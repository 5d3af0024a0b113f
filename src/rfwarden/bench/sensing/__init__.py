"""Measurements of detection, recognition, speed and memory."""
