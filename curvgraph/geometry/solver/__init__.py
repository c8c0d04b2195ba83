"""The compiled kernels of exact optimal transport. docs/solver.md explains the method."""
