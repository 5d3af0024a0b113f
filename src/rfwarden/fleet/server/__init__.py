"""The operator's side of a fleet."""
