"""Figures. Import these only when one is drawn: seaborn takes a second to load."""
