"""The few sentences that each kind of page opens with, made from the run's own numbers."""
