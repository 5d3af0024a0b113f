"""The model: its file, its network and its verdicts."""
