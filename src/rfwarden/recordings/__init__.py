"""Reading recordings, and writing their annotations."""
