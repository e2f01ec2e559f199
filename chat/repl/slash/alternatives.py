"""Commands for the other answers that the last turn could have had."""

from beamchat.chat.conversation.alternatives import has_free_answers
from beamchat.chat.conversation.differing import alike
from beamchat.chat.display.messages import notice
from beamchat.chat.errors import UsageError
from beamchat.chat.repl.frontend import Frontend
from beamchat.chat.repl.slash.command import SlashCommands, offer

COMMANDS = SlashCommands()


@COMMANDS.add(
    "/beams [close]",
    "List other answers that differ from the last one; with close, its nearest runners-up.",
    lambda _, typed: offer(typed, ["close"]),
)
def _beams(frontend: Frontend, kind: str) -> None:
    if kind.lower() not in ("", "close"):
        raise UsageError("Give /beams alone, or /beams close.")
    chat = frontend.chat
    listing = chat.runners_up(frontend.search_again, close=bool(kind))
    frontend.show_listing(listing)
    if listing.substance:
        frontend.show_substance(listing.substance)
    if len(listing.alternatives) == 1:
        other_words = "/beams close lists other wordings, and /retry looks further."
        notice(other_words if listing.substance else "The search finds no other answer.")
        return
    if listing.close and not kind and has_free_answers(chat.options):
        notice("No likely answer differs much from this one, so these are the closest.")
    if frontend.interactive:
        notice("1 is the current answer. /pick N carries on from another.")


@COMMANDS.add("/pick N", "Carry on from runner-up N.")
def _pick(frontend: Frontend, number: str) -> None:
    if not (number.isdecimal() and len(number) < 10):
        raise UsageError("/pick needs the number of an answer that /beams lists.")
    frontend.show_text(frontend.chat.pick(int(number), frontend.search_again))


@COMMANDS.add("/retry", "Answer the last message differently.")
def _retry(frontend: Frontend, _: str) -> None:
    chat, before = frontend.chat, frontend.chat.last_turn().answer
    answer = chat.retry(frontend.search_again)
    frontend.show_text(answer)
    if alike(answer, before) and has_free_answers(chat.options):
        notice("None that was found differs more than this. /retry again searches further.")
