"""Invented turns that show what a quote should be.

Left to itself, a model begins a sentence of its own, and the quote is then the nearest sentence.
"""

from beamchat.chat.prompt.attachments import Attachment, after_files
from beamchat.chat.prompt.messages import Message

_LESSONS = [
    (
        "The Tarn Bridge was opened in 1931, after four years of work. Its designer, Edith Varley, "
        "chose granite because the river floods each spring.",
        "Who designed the bridge?",
        "Edith Varley",
    ),
    (
        "Members may borrow up to twelve books at a time. A book that is late costs 20 cents a "
        "day, and a lost one must be replaced.",
        "How many books can a member borrow?",
        "twelve",
    ),
    (
        "Marsh frogs spend the winter in the mud of ponds. In April they feed mainly on water "
        "beetles, which they catch at dusk.",
        "What do marsh frogs eat in spring?",
        "water beetles",
    ),
]


def with_lessons(messages: list[Message]) -> list[Message]:
    """They come first, so that they are read once for all questions."""
    opening = int(messages[0]["role"] == "system")
    turns = [
        {"role": role, "content": content}
        for text, question, answer in _LESSONS
        for role, content in (
            ("user", after_files([Attachment("example.txt", text)], question)),
            ("assistant", answer),
        )
    ]
    return [*messages[:opening], *turns, *messages[opening:]]
