"""Messages in, token ids out."""

from beamchat.chat.prompt.messages import check_messages, read_messages, with_system
from beamchat.chat.prompt.prompter import MAX_PROMPT_BYTES, Prompter

__all__ = ["MAX_PROMPT_BYTES", "Prompter", "check_messages", "read_messages", "with_system"]
