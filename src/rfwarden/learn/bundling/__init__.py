"""Building the bundled models from the simulator alone."""
