"""Generated inputs for the benchmarks."""
