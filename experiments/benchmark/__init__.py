"""The benchmark, which prints the table of docs/benchmarks.md."""
