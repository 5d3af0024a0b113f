"""Measurements of a fleet, with real processes and real TLS on loopback."""
