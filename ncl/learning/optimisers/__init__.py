"""The optimisers that the training loop can use."""
