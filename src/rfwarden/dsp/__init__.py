"""Signal processing on arrays. No I/O."""
