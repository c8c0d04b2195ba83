"""A profile: the run and its statistics."""
