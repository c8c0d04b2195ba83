"""Ranking heads, removing them, and measuring what that costs."""
