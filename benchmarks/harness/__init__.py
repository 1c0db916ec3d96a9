"""What the benchmarks share, and some tests too."""
