"""Beam search as a state machine: logits go in, and the next step's rows come out.

`beams` is the search itself, and `selection` picks the answers to return. `reasoning` runs two
searches, one after the other, for a model that reasons before it answers, and `code` opens a fence
before one. `logprobs` watches any search, to tell what the model gave each token. `candidates` runs
several side by side, for a vote or a check. `calls` lets an answer end in calls of tools.
"""

import dataclasses
from collections.abc import Sequence

from beamchat.chat.search.beams.loop import BeamSearch
from beamchat.chat.search.calibration import ChoiceScorer
from beamchat.chat.search.candidates.loop import CandidateSearch
from beamchat.chat.search.candidates.working import WorkingSearch
from beamchat.chat.search.code import CodeSearch
from beamchat.chat.search.constraints.build import build_constraint
from beamchat.chat.search.constraints.choice import encode_choices
from beamchat.chat.search.logprobs import WithLogprobs
from beamchat.chat.search.protocol import Search, Task
from beamchat.chat.search.reasoning import ReasoningSearch


def start_search(task: Task, baseline: Sequence[float] | None = None) -> Search:
    """To calibrate, give as `baseline` the `logprobs` of a ChoiceScorer on the blanked prompt."""
    if task.options.judged:
        return CandidateSearch(task, start_search)
    search = _search(task, baseline)
    return search if task.options.logprobs is None else WithLogprobs(search, task)


def _search(task: Task, baseline: Sequence[float] | None) -> Search:
    if task.options.calibrate:
        if baseline is None:
            raise ValueError("calibration needs a baseline")
        return ChoiceScorer(task, list(baseline))
    if task.reasoning:
        return ReasoningSearch(task, task.reasoning, _answer_search)
    return _answer_search(task)


def _answer_search(task: Task) -> Search:
    if task.calling:
        from beamchat.chat.search.calls.loop import ToolSearch  # jsonschema is slow to import

        return ToolSearch(task, task.calling, _answer_search)
    if task.options.code:
        return CodeSearch(task, _beam_search)
    return WorkingSearch(task, _beam_search) if task.shows_working else _beam_search(task)


def _beam_search(task: Task) -> BeamSearch:
    options = task.options
    if options.choice:  # no beam outgrows the longest choice, so the cache needs no more room
        longest = max(map(len, encode_choices(task))) + 1
        options = dataclasses.replace(options, max_new_tokens=longest)
        task = dataclasses.replace(task, options=options)
    return BeamSearch(task, build_constraint(task) if options.constrained else None)
