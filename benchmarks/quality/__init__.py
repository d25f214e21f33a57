"""Ranking quality of fanfuse beside its peers. Run `python -m benchmarks.quality --help`."""
