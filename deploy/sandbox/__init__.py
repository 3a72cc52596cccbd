"""A throwaway Nomad cluster on loopback, shared by the demo, the tests and the benchmarks."""
