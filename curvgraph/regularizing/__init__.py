"""`Regularizer`, its meter and its controller, and the Trainer that applies it."""
