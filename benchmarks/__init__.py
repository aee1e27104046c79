"""The benchmark suite. Run it with ``python -m benchmarks``."""
