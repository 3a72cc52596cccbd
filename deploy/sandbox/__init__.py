"""A throwaway Nomad cluster on loopback, shared by the demo, the tests and the benchmarks."""

import os

# gRPC's handlers can deadlock a child between its fork and its exec. No child here uses gRPC.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
