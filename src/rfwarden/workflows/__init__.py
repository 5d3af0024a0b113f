"""Whole jobs that need no training."""
