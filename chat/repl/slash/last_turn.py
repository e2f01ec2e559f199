"""Commands that act on the last message or its answer."""

import sys

from beamchat.chat.display.answer import run_search, write_rows
from beamchat.chat.display.layout.markdown import code_blocks
from beamchat.chat.display.messages import counted, excerpt, notice, printable
from beamchat.chat.display.terminal import window_size
from beamchat.chat.errors import UsageError
from beamchat.chat.repl.clipboard import copy
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.slash.command import SlashCommands, offer

COMMANDS = SlashCommands()


@COMMANDS.add("/why", "Show whether other candidates agree, and how sure each word is.")
def _why(frontend: Frontend, _: str) -> None:
    from beamchat.chat.conversation.certainty import scoring_request, words_of  # imports numpy
    from beamchat.chat.repl.why import plain_text, shaded_rows

    asked, answer = frontend.chat.last_exchange()
    if not answer.strip():
        raise UsageError("The last answer has no words.")
    if substance := frontend.chat.substance(frontend.search_again):
        frontend.show_substance(substance)
    engine = frontend.engine()
    scored = run_search(engine.events(scoring_request(engine, asked, answer)), visible=False)
    words = words_of(scored.prompt_logprobs or [])
    if frontend.styled:
        write_rows(shaded_rows(words, window_size(sys.stdout).columns))
    else:
        frontend.show_text(plain_text(words))
    if frontend.chat.conversation.model not in (None, engine.name):
        notice(f"These are the probabilities of {engine.name}, which did not write this answer.")
    if asked.options.constrained:
        notice("These are the model's own probabilities, before the constraint.")
    elif engine.prompter.reasons and asked.options.think is not False:
        notice("The answer is scored without any reasoning that led to it.")


@COMMANDS.add(
    "/copy [code [N]]",
    "Copy the last answer, or its code block.",
    lambda _, typed: offer(typed, ["code"]),
)
def _copy(frontend: Frontend, argument: str) -> None:
    text, what = frontend.chat.last_turn().answer, "the answer"
    match argument.lower().split():
        case []:
            pass
        case ["code"] if frontend.chat.options.code and not code_blocks(text):
            what = "the code"
        case ["code"]:
            text, what = _code_block(text, "1")
        case ["code", number]:
            text, what = _code_block(text, number)
        case _:
            raise UsageError("Give it as /copy, /copy code or /copy code N.")
    if not text:
        raise UsageError(f"There is nothing to copy: {what} is empty.")
    # As it was shown: pasted into a terminal, a control character would be a key.
    notice(copy(printable(text), f"{what} ({counted(len(text.splitlines()), 'line')})"))


@COMMANDS.add("/edit [TEXT]", "Change the last message, and have it answered again.")
def _edit(frontend: Frontend, text: str) -> None:
    if text:
        frontend.say(text, replacing=True)
    else:
        frontend.reopen()


@COMMANDS.add("/undo", "Take back the last message and its answer.")
def _undo(frontend: Frontend, _: str) -> None:
    turn = frontend.chat.undo()
    notice(f"Took back: {excerpt(turn.message, 60)}")
    for name in (*(file.name for file in turn.files), *turn.paths):
        notice(f"{name} goes with your next message, unless you /detach it.")


def _code_block(answer: str, number: str) -> tuple[str, str]:
    """The block's text, and what to call it."""
    blocks = {str(place): block for place, block in enumerate(code_blocks(answer), start=1)}
    if number not in blocks:
        has = counted(len(blocks), "code block") if blocks else "no code block"
        raise UsageError(f"The answer has {has}. /copy copies all of it.")
    what = f"code block {number} of {len(blocks)}" if len(blocks) > 1 else "the code"
    return blocks[number], what
