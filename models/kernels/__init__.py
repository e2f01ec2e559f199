"""The few coarse operations that a forward pass is made of, in torch and in C."""
