"""Loading and running models: the only place that knows the insides of transformers."""
