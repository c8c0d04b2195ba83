"""Reading a graph from a file."""
