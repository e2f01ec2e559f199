"""A model's layers as the forward pass holds them, and how they are read from its tensors."""
