"""Established tools and methods that the benchmarks compare cliste with."""
