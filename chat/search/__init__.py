"""Beam search as a state machine: logits go in, and the next step's rows come out."""

from collections.abc import Sequence

from beamchat.chat.search.loop import BeamSearch
from beamchat.chat.search.protocol import Search, Step
from beamchat.chat.search.task import Task

__all__ = ["Search", "Step", "Task", "start_search"]


def start_search(task: Task, baseline: Sequence[float] | None = None) -> Search:
    return BeamSearch(task, None)
