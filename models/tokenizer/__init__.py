"""Text to ids and back. SentencePiece does the merging, whichever file the vocabulary came from."""

from beamchat.models.tokenizer.tokenizer import Tokenizer, well_formed

__all__ = ["Tokenizer", "well_formed"]
