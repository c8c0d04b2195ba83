"""The same fine-tuning with several seeds, and what holds over them."""
