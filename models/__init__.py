"""Token ids in, logits out. Nothing here knows of `chat`."""
