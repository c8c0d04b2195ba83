"""The curvgraph command: arguments and printing only."""
