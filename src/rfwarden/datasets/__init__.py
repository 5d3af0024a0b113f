"""Labelled recordings, and the examples made from them."""
