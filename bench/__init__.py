"""The benchmark: holdgate beside its peers and the bare floors, interleaved in one run. See BENCHMARK.md."""
