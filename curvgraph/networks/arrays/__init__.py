"""The curvature of graphs that are held as arrays, sparse matrices or tensors."""
