"""A sensor's side of a fleet."""
