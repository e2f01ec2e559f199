"""A chat's state and what can be done with it. It knows neither terminals nor files."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from beamchat.chat.conversation.alternatives import (
    Alternative,
    Alternatives,
    could_differ_more,
    doubled,
    for_runners_up,
    within_budget,
)
from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.conversation.trimming import turns_to_skip
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions, merge
from beamchat.chat.options.kinds import parse_options
from beamchat.chat.options.sources import read_files
from beamchat.chat.prompt.messages import Message, PromptTooLong
from beamchat.chat.results import Progress, Result

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine

Follow = Callable[[Iterator[Progress | Result]], Result]  # runs a search, showing it or not


class Chat:
    """An operation that fails or is interrupted leaves the conversation as it was."""

    def __init__(
        self,
        engine: Callable[[], "Engine"],
        search: Mapping[str, Any],
        notify: Callable[[str], None],
    ) -> None:
        """`engine` is called only when the model is needed, so it may still be loading."""
        self._engine = engine
        self._notify = notify
        self._alternatives: Alternatives | None = None
        self.named_options = dict(search)
        self.options = SearchOptions.of(search)
        self.conversation = Conversation()
        self.watch = False
        self.with_examples: Callable[[Request], Request] = lambda request: request
        self.last_result: Result | None = None

    def open(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._alternatives = None

    def say(self, message: str, follow: Follow) -> None:
        skip = self._turns_to_skip(message)
        if skip > self.out_of_view:
            self._notify(
                f"The context is full: the model no longer sees the oldest {skip} "
                f"of {len(self.conversation.turns)} turns."
            )
        found = self._search(_prompt(self.conversation, message, skip), self.options, follow)
        self._add(Turn(message, found[0].text, skip))
        self._alternatives = Alternatives(found[0], found=found)
        if len(found) > 1:  # they were all shown, with their ranks
            self._alternatives.make_list(len(found))

    def keep(self, message: str, partial_answer: str) -> None:
        """Make a turn of what `say` had shown when it was interrupted."""
        self._add(Turn(message, partial_answer, self._turns_to_skip(message)))

    def undo(self) -> Turn:
        last = self._last_turn()
        self.open(self._before_last_turn())
        return last

    def runners_up(self, follow: Follow) -> list[Alternative]:
        """The last turn's answer, then the others that a search as wide finds."""
        alternatives, options = self._last_alternatives(), for_runners_up(self.options)
        if alternatives.found_with is None:
            self._search_again(options, follow)
        return alternatives.make_list(options.top)

    def pick(self, number: int, follow: Follow) -> str:
        """Carry on from an answer of the latest list of runners-up, counted from 1."""
        listed = self._last_alternatives().listed or self.runners_up(follow)
        if not 1 <= number <= len(listed):
            raise UsageError(f"There is no answer {number}: /beams lists {len(listed)}.")
        return self._answer_with(listed[number - 1])

    def retry(self, follow: Follow) -> str:
        """Carry on from the best answer not shown yet, widening the search until there is one."""
        alternatives = self._last_alternatives()
        while (unseen := alternatives.best_unseen()) is None:
            tried = alternatives.found_with
            options = doubled(tried) if tried else for_runners_up(self.options)
            if options is None:
                hint = " Try /set preset diverse." if could_differ_more(self.options) else ""
                raise UsageError(f"The search finds no other answer.{hint}")
            self._search_again(options, follow)
        return self._answer_with(unseen)

    def set(self, name: str, value: object) -> None:
        given = parse_options(SEARCH_OPTIONS, read_files({name: value}, self._notify))
        self._use_options(merge(self.named_options, given))

    def unset(self, name: str) -> None:
        gone = {name, "choices_file"} if name == "choice" else {name}  # a file gives choices too
        self._use_options({key: v for key, v in self.named_options.items() if key not in gone})

    def set_system(self, system: str | None) -> None:
        self.conversation = replace(self.conversation, system=system)
        self._forget_search()

    @property
    def out_of_view(self) -> int:
        """How many of the oldest turns the model no longer sees."""
        return self.conversation.turns[-1].out_of_view if self.conversation.turns else 0

    def _use_options(self, named: dict[str, Any]) -> None:
        self.options, self.named_options = SearchOptions.of(named), named
        self._forget_search()

    def _forget_search(self) -> None:
        if self._alternatives:
            self._alternatives.forget_search()

    def _add(self, turn: Turn) -> None:
        turns = (*self.conversation.turns, turn)
        self.open(replace(self.conversation, turns=turns, model=self._engine().name))

    def _answer_with(self, candidate: Alternative) -> str:
        turns = (*self.conversation.turns[:-1], replace(self._last_turn(), answer=candidate.text))
        self.conversation = replace(self.conversation, turns=turns)
        self._last_alternatives().choose(candidate)
        return candidate.text

    def _last_turn(self) -> Turn:
        if not self.conversation.turns:
            raise UsageError("There is no answer yet. Send a message first.")
        return self.conversation.turns[-1]

    def _before_last_turn(self) -> Conversation:
        return replace(self.conversation, turns=self.conversation.turns[:-1])

    def _last_alternatives(self) -> Alternatives:
        if self._alternatives is None:
            self._alternatives = Alternatives(Alternative(self._last_turn().answer, None))
        return self._alternatives

    def _search_again(self, options: SearchOptions, follow: Follow) -> None:
        before, last = self._before_last_turn(), self._last_turn()
        skip = self._fit(before, last.message, last.out_of_view)
        alternatives = self._last_alternatives()
        fitted = within_budget(options, self._engine().options.kv_budget)
        if fitted != options:
            self._notify(f"--kv-budget leaves other answers {fitted.max_new_tokens} tokens each.")
        alternatives.found = self._search(_prompt(before, last.message, skip), fitted, follow)
        alternatives.found_with = options

    def _search(
        self, prompt: list[Message], options: SearchOptions, follow: Follow
    ) -> list[Alternative]:
        request = self.with_examples(Request(prompt, options, watch=self.watch))
        self.last_result = follow(self._engine().events(request))
        return [Alternative(answer.text, answer.score) for answer in self.last_result.answers]

    def _turns_to_skip(self, message: str) -> int:
        return self._fit(self.conversation, message, self.out_of_view)

    def _fit(self, history: Conversation, message: str, skipped: int) -> int:
        engine = self._engine()

        def prompt_tokens(skip: int) -> float:
            request = Request(_prompt(history, message, skip), self.options)
            try:
                return len(engine.prompt_ids(self.with_examples(request)))
            except PromptTooLong:
                return math.inf

        context = engine.context
        if context is None:  # a budget forgets tokens itself, in any prompt that can be read at all
            context = engine.options.kv_budget
            if context is None or prompt_tokens(skipped) < math.inf:
                return skipped
        return turns_to_skip(prompt_tokens, skipped, len(history.turns), context, self.options)


def _prompt(history: Conversation, message: str, skip: int) -> list[Message]:
    return [*history.messages(skip), {"role": "user", "content": message}]
