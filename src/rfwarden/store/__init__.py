"""What a sensor keeps in its home folder."""
