"""Regularizers, the feedback controller, and fine-tuning with them."""
