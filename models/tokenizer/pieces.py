"""SentencePiece's model file, as protobuf messages."""

from typing import Any

from sentencepiece import sentencepiece_model_pb2

ModelProto: Any = vars(sentencepiece_model_pb2)["ModelProto"]  # made as the module is imported
Piece: Any = ModelProto.SentencePiece


def hide(piece: Any, id: int) -> None:
    """Make a piece one that no text yields.

    SentencePiece finds user-defined pieces in any text, and control pieces too if they are one
    character long. The new name has a plain space, which no word has once it is escaped.
    """
    piece.piece = f"<unused {id}>"
    if piece.type != Piece.UNKNOWN:
        piece.type = Piece.CONTROL
