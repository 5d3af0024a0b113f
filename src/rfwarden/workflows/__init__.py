"""Jobs that need a model but no training."""
