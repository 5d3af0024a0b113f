"""Types, errors and units that every layer shares."""
