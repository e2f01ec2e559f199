"""Commands for the other answers that the last turn could have had."""

from beamchat.chat.conversation.alternatives import could_differ_more, near_copies
from beamchat.chat.display.messages import notice
from beamchat.chat.errors import UsageError
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.slash.command import SlashCommands

COMMANDS = SlashCommands()


@COMMANDS.add("/beams", "List the last answer's runners-up.")
def _beams(frontend: Frontend, _: str) -> None:
    candidates = frontend.chat.runners_up(frontend.search_again)
    frontend.show_candidates(candidates)
    if len(candidates) == 1:
        notice("The search finds no other answer.")
    elif frontend.interactive:
        notice("1 is the current answer. /pick N carries on from another.")


@COMMANDS.add("/pick N", "Carry on from runner-up N.")
def _pick(frontend: Frontend, number: str) -> None:
    if not (number.isdecimal() and len(number) < 10):
        raise UsageError("/pick needs the number of an answer that /beams lists.")
    frontend.show_text(frontend.chat.pick(int(number), frontend.search_again))


@COMMANDS.add("/retry", "Answer the last message differently.")
def _retry(frontend: Frontend, _: str) -> None:
    chat, before = frontend.chat, frontend.chat.conversation
    answer = chat.retry(frontend.search_again)
    frontend.show_text(answer)
    if could_differ_more(chat.options) and near_copies(answer, before.turns[-1].answer):
        notice("/set preset diverse gives answers that differ more.")
