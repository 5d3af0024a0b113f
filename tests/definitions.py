"""Benchmarks that a test defines."""

from rfwarden.bench.runner import run_experiment


def run_definition(folder, text, data=None, scale="smoke"):
    """The figures of each run."""
    path = folder / "mine.toml"
    path.write_text(f'summary = "a test"\n{text}', "utf-8")
    return run_experiment(str(path), scale, data, folder / "out")["runs"]
