"""A chat's state and what can be done with it. It neither draws nor saves."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from beamchat.chat.conversation.alternatives import (
    Alternative,
    Alternatives,
    Listing,
    SearchAgain,
    has_free_answers,
    within_budget,
)
from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.conversation.shelf import Shelf, absolute
from beamchat.chat.conversation.substance import Substance, poll_options, stating_request
from beamchat.chat.conversation.trimming import turns_to_skip
from beamchat.chat.engine.files import check_room, findings, taught, whole_files
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.options.declarations import (
    DEPENDENTS,
    SEARCH_OPTIONS,
    SearchOptions,
    merge,
    without_idle_judging,
)
from beamchat.chat.options.kinds import parse_options
from beamchat.chat.options.passages import PASSAGE_OPTIONS, PassageOptions
from beamchat.chat.options.sources import read_files
from beamchat.chat.passages.citing import Evidence
from beamchat.chat.passages.library import NOT_SAID
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.messages import PromptTooLong
from beamchat.chat.results import Progress, Result, Source
from beamchat.chat.search.candidates.conclusion import gist, if_short

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine

Follow = Callable[[Iterator[Progress | Result]], Result]  # runs a search, showing it or not
Held = TypeVar("Held", Attachment, str)


class Chat:
    """An operation that fails or is interrupted leaves the conversation as it was."""

    def __init__(
        self, engine: Callable[[], "Engine"], search: Mapping[str, Any], notify: Notify
    ) -> None:
        """`engine` is called only when the model is needed, so it may still be loading."""
        self._engine = engine
        self._notify = notify
        self._alternatives: Alternatives | None = None
        self._told_of_budget = False  # in this command
        self.named_options = dict(search)
        self.options = SearchOptions.of(search)
        self.conversation = Conversation()
        self.attached: tuple[Attachment, ...] = ()  # these go with the next message
        self.attached_paths: tuple[str, ...] = ()  # and so do these, to be searched
        self.shelf = Shelf(notify)
        self.watch = False
        self.with_examples: Callable[[Request], Request] = lambda request: request
        self.last_result: Result | None = None

    def open(self, conversation: Conversation) -> None:
        """Files that wait for the next message go on waiting, unless it has them already."""
        self.conversation = conversation
        self.attached = tuple(file for file in self.attached if file not in conversation.files)
        self.attached_paths = tuple(p for p in self.attached_paths if p not in conversation.paths)
        self._alternatives = None

    def say(self, message: str, follow: Follow, *, replacing: bool = False) -> None:
        """With `replacing`, the new turn takes the last one's place, and its files."""
        asking, declined = self._looked_up(self._asking(message, replacing))
        asking = self._fitted(asking)
        if (skip := asking.turns[-1].out_of_view) > self.out_of_view:
            self._notify(
                f"The context is full: the model no longer sees the oldest {skip} "
                f"of {len(asking.turns) - 1} turns." + " It sees every file." * bool(asking.files)
            )
        request = self._request(asking, self.options)
        result = self._search(replace(request, declined=request.declined and declined), follow)
        found = result.answers
        self._finish(asking, found[0].text)
        self._alternatives = Alternatives(found[0].text, self.options, found)
        self._alternatives.poll = result if result.votes else None

    def keep(self, message: str, partial_answer: str, *, replacing: bool = False) -> None:
        """Make a turn of what `say` had shown when it was interrupted."""
        asking, _ = self._looked_up(self._asking(message, replacing))
        self._finish(self._fitted(asking), partial_answer)

    def undo(self) -> Turn:
        """Take back the last turn. Its files wait for the next message."""
        last = self.last_turn()
        self.open(self._before_last_turn())
        self.attached = (*last.files, *self.attached)
        self.attached_paths = (*last.paths, *self.attached_paths)
        return last

    def last_turn(self) -> Turn:
        if not self.conversation.turns:
            raise UsageError("There is no answer yet. Send a message first.")
        return self.conversation.turns[-1]

    def substance(self, follow: Follow) -> Substance | None:
        """None if the last answer has no short conclusion for other candidates to share."""
        alternatives = self._last_alternatives()
        options = poll_options(self.options, alternatives.standard)
        known = alternatives.poll.answers if alternatives.poll else []
        own = next((a.conclusion for a in known if a.text == alternatives.current), None)
        if not own and options:
            own = self._stated()
        if own and options and not alternatives.poll:
            alternatives.poll = self._search_again(options, (), follow)
        poll = alternatives.poll
        if not (own and poll and poll.votes and any(poll.votes)):
            return None
        dissent = [a for a in poll.answers if gist(a.conclusion or own) != gist(own)]
        return Substance(own, poll.votes, dissent)

    def runners_up(self, follow: Follow, *, close: bool = False) -> Listing:
        """The last turn's answer, then others that differ from it, or else the closest."""
        alternatives, search = self._last_alternatives(), self._searching_again(follow)
        if not close and has_free_answers(self.options) and (substance := self.substance(follow)):
            return alternatives.list_dissent(substance.dissent)._replace(substance=substance)
        return alternatives.list_closest(search) if close else alternatives.list_differing(search)

    def pick(self, number: int, follow: Follow) -> str:
        """Carry on from an answer of the latest list of runners-up, counted from 1."""
        listed = self._last_alternatives().listed or self.runners_up(follow).alternatives
        if not 1 <= number <= len(listed):
            raise UsageError(f"There is no answer {number}: /beams lists {len(listed)}.")
        return self._answer_with(listed[number - 1])

    def retry(self, follow: Follow) -> str:
        """Carry on from an answer not shown yet."""
        search = self._searching_again(follow)
        return self._answer_with(self._last_alternatives().next_unseen(search))

    def last_exchange(self) -> tuple[Request, str]:
        """What the model is asked for the last turn, as things stand now, and its answer."""
        last = self.last_turn()
        return self._request(self._fitted(self.conversation), self.options), last.answer

    def sources(self) -> list[Source]:
        """Of the last answer."""
        answer = self.last_turn().answer
        return _evidence(self.conversation).sources(answer)

    def attach(self, paths: Sequence[Path], tasks: Tasks) -> list[Attachment] | None:
        """Have files go with the next message. Returns them, unless they are to be searched."""
        library = self.shelf.library(paths)
        if (files := whole_files(library, tasks)) is not None:
            attached = (*self.attached, *(file for file in files if file not in self.files))
            try:
                self._check_room(_with_last(self._asking(""), files=attached), tasks)
                self.attached = attached
                return files
            except PromptTooLong:
                if library.options.passages == "off":
                    raise
        new = [p for p in dict.fromkeys(map(absolute, paths)) if p not in self.paths]
        self.shelf.take((*self.paths, *new), library)
        self.attached_paths += tuple(new)
        return None

    def detach(self, gone: Attachment | str) -> None:
        """Take a file or a searched path out of the conversation, or off the next message."""

        def others(held: Sequence[Held]) -> tuple[Held, ...]:
            return tuple(each for each in held if each != gone)

        turns = tuple(
            replace(turn, files=others(turn.files), paths=others(turn.paths))
            for turn in self.conversation.turns
        )
        if turns and isinstance(gone, str):  # or another try at the last answer would see them
            turns = (*turns[:-1], replace(turns[-1], passages=()))
        self.attached, self.attached_paths = others(self.attached), others(self.attached_paths)
        self.conversation = replace(self.conversation, turns=turns)
        self._forget_search()

    def model_changed(self) -> None:
        """Another model scores answers differently, and may have room for more turns."""
        turns = tuple(replace(turn, out_of_view=0) for turn in self.conversation.turns)
        self.open(replace(self.conversation, turns=turns))
        self.last_result = None

    def set(self, name: str, value: object) -> None:
        if name in PASSAGE_OPTIONS:
            self.shelf.options = PassageOptions.of(vars(self.shelf.options) | {name: value})
            return
        given = parse_options(SEARCH_OPTIONS, read_files({name: value}, self._notify))
        self._use_options(merge(self.named_options, given))

    def unset(self, name: str) -> None:
        if name in PASSAGE_OPTIONS:
            self.set(name, PASSAGE_OPTIONS[name].default)
        gone = {name, *DEPENDENTS.get(name, ())}
        kept = {key: value for key, value in self.named_options.items() if key not in gone}
        self._use_options(without_idle_judging(kept))

    def set_system(self, system: str | None) -> None:
        self.conversation = replace(self.conversation, system=system)
        self._forget_search()

    @property
    def settings(self) -> dict[str, Any]:
        """The value of all that can be `set`."""
        return vars(self.options) | vars(self.shelf.options)

    @property
    def files(self) -> tuple[Attachment, ...]:
        """All that the model would see with the next message."""
        return (*self.conversation.files, *self.attached)

    @property
    def paths(self) -> tuple[str, ...]:
        """All that the next message would be looked up in."""
        return (*self.conversation.paths, *self.attached_paths)

    @property
    def out_of_view(self) -> int:
        """How many of the oldest turns the model no longer sees."""
        return self.conversation.turns[-1].out_of_view if self.conversation.turns else 0

    def _use_options(self, named: dict[str, Any]) -> None:
        self.options, self.named_options = SearchOptions.of(named), named
        self._forget_search()

    def _forget_search(self) -> None:
        if self._alternatives:
            self._alternatives.start_over(self.options)

    def _asking(self, message: str, replacing: bool = False) -> Conversation:
        """The conversation with a last turn that has no answer yet."""
        old = self.last_turn() if replacing else Turn("", "")
        files, paths = (*old.files, *self.attached), (*old.paths, *self.attached_paths)
        history = self._before_last_turn() if replacing else self.conversation
        skipped = history.turns[-1].out_of_view if history.turns else 0
        return replace(history, turns=(*history.turns, Turn(message, "", skipped, files, paths)))

    def _looked_up(self, asking: Conversation) -> tuple[Conversation, str | None]:
        """With the passages for its last message, and the notice if there are none."""
        if not asking.paths:
            return asking, None
        *before, last = asking.turns
        earlier = [text for turn in before for text in (turn.message, turn.answer)]
        passages, declined = findings(self.shelf.searched(asking.paths), last.message, earlier)
        return _with_last(asking, passages=passages), declined

    def _finish(self, asking: Conversation, answer: str) -> None:
        self.open(replace(_with_last(asking, answer=answer), model=self._engine().name))

    def _answer_with(self, candidate: Alternative) -> str:
        answered = _with_last(self.conversation, answer=candidate.text)
        found = candidate.score is not None  # by this model, and not read from a file
        self.conversation = replace(answered, model=self._engine().name) if found else answered
        self._last_alternatives().choose(candidate.text)
        return candidate.text

    def _before_last_turn(self) -> Conversation:
        return replace(self.conversation, turns=self.conversation.turns[:-1])

    def _last_alternatives(self) -> Alternatives:
        if self._alternatives is None:
            self._alternatives = Alternatives(self.last_turn().answer, self.options)
        return self._alternatives

    def _searching_again(self, follow: Follow) -> SearchAgain:
        self._told_of_budget = False
        return lambda options, avoid: self._search_again(options, avoid, follow).answers

    def _search_again(
        self, options: SearchOptions, avoid: tuple[str, ...], follow: Follow
    ) -> Result:
        fitted = within_budget(options, self._engine().options.kv_budget)
        if fitted != options and not self._told_of_budget:
            self._told_of_budget = True
            self._notify(f"--kv-budget leaves other answers {fitted.max_new_tokens} tokens each.")
        request = self._request(self._fitted(self.conversation), fitted)
        return self._search(replace(request, avoid=avoid), follow)

    def _search(self, request: Request, follow: Follow) -> Result:
        self.last_result = follow(self._engine().events(request))
        return self.last_result

    def _stated(self) -> str | None:
        with suppress(InputError):  # the context is full, or the template can't carry an answer on
            [statement] = self._engine().answer(stating_request(*self.last_exchange())).answers
            return if_short(statement, self.last_turn().message)
        return None

    def _request(
        self, asking: Conversation, options: SearchOptions, tasks: Tasks | None = None
    ) -> Request:
        """For an answer to the last turn, in the place of any that it has."""
        last = asking.turns[-1]
        # After one empty answer the model expects another, and no quote is likely enough again.
        answered_only = bool((options.min_quote_probability and asking.files) or asking.paths)
        files = (*asking.files, *last.passages)
        request = Request(
            asking.messages(last.out_of_view, answered_only=answered_only)[:-1],
            options,
            quotable=tuple(file.text for file in files),
            blanked=f"{BLANK}\n\n{last.message}" if last.files or last.passages else None,
            watch=self.watch,
            evidence=_evidence(asking) if files or asking.paths else None,
            declined=f"{NOT_SAID}." if asking.paths and not files else None,
        )
        if not files:
            return self.with_examples(request)
        return taught(request, self.with_examples, tasks or self._engine().tasks)

    def _fitted(self, asking: Conversation) -> Conversation:
        """With as many turns out of the last one's view as the context requires."""
        engine, skipped = self._engine(), asking.turns[-1].out_of_view
        self._check_room(asking)

        def prompt_tokens(skip: int) -> float:
            request = self._request(_with_last(asking, out_of_view=skip), self.options)
            try:
                return len(engine.prompt_ids(request))
            except PromptTooLong:
                return math.inf

        context = engine.context
        if context is None:  # a budget forgets tokens itself, in any prompt that can be read at all
            context = engine.options.kv_budget
            if context is None or prompt_tokens(skipped) < math.inf:
                return asking
        skip = turns_to_skip(prompt_tokens, skipped, len(asking.turns) - 1, context, self.options)
        return _with_last(asking, out_of_view=skip)

    def _check_room(self, asking: Conversation, tasks: Tasks | None = None) -> None:
        """Files never leave the model's view, so they must fit once every earlier turn has."""
        if files := (*asking.files, *asking.turns[-1].passages):
            tasks = tasks or self._engine().tasks
            alone = _with_last(asking, out_of_view=len(asking.turns) - 1)
            remedy = "/detach NAME takes a file out." if self.files else ""
            check_room(tasks, self._request(alone, self.options, tasks), files, remedy)


def _evidence(conversation: Conversation) -> Evidence:
    last = conversation.turns[-1]
    return Evidence(last.message, conversation.files, last.passages)


def _with_last(conversation: Conversation, **changes: Any) -> Conversation:
    *earlier, last = conversation.turns
    return replace(conversation, turns=(*earlier, replace(last, **changes)))
