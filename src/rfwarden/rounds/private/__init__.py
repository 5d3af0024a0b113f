"""The rounds of a run in which sensors disclose only noisy sums."""
