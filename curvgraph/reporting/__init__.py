"""Reports and the files that hold them."""
