"""Other ways to attend, put into a model without changing its code."""
