"""The figures of a profile. Import these only to draw, since seaborn takes a second to load."""
