"""What a batch says on stderr: notices, a progress bar and a summary."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from beamchat.chat.batch.layouts import Outcome, describe_failure
from beamchat.chat.batch.output import Done
from beamchat.chat.batch.rows import Row
from beamchat.chat.display import messages
from beamchat.chat.errors import BeamchatError

MAX_NOTICES = 40
MAX_ROW_REPORTS = 5  # of failures, and again of notices about single rows


class Notices:
    """Says each thing once, however many rows give cause to."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, text: str) -> None:
        if text in self._said or len(self._said) > MAX_NOTICES:
            return
        self._said.add(text)
        messages.notice(text if len(self._said) <= MAX_NOTICES else "No more notices are shown.")


class Tally:
    """Counts rows as they are written. Speeds are this run's, without the rows `done` before."""

    def __init__(self, done: Done, total: int | None) -> None:
        self.rows, self.failed = done.rows, done.failed
        self._before, self._total = done, total
        self._tokens = 0
        self._noticed: set[str] = set()
        self._started = time.monotonic()
        self._bar: Progress | None = None

    def add(self, row: Row, outcome: Outcome) -> None:
        self.rows += 1
        if isinstance(outcome, BeamchatError):
            self.failed += 1
            if self.failed - self._before.failed <= MAX_ROW_REPORTS:
                messages.error(describe_failure(row, outcome))
        else:
            self._tokens += outcome.usage.completion_tokens
            for notice in outcome.notices:
                if notice not in self._noticed and len(self._noticed) < MAX_ROW_REPORTS:
                    self._noticed.add(notice)
                    messages.notice(f"line {row.record.line}: {notice}")
        self._draw()

    @contextmanager
    def showing_bar(self, shown: bool) -> Iterator[None]:
        columns = BarColumn(), TextColumn("{task.description}")
        with Progress(
            *columns,
            console=Console(stderr=True),
            refresh_per_second=2,  # drawing takes time from the search
            transient=True,
            redirect_stdout=False,
            disable=not shown,
        ) as self._bar:
            self._bar.add_task("", total=self._total)
            self._draw()
            yield

    def summary(self) -> str:
        text = messages.counted(self.rows, "row")
        text += f", {self.failed:,} failed" if self.failed else ""
        text += f" ({self._before.rows:,} from an earlier run)" if self._before.rows else ""
        if self._tokens:
            text += f" in {_clock(self._seconds)}, {self._tokens / self._seconds:,.1f} tokens/s"
        return text

    @property
    def _seconds(self) -> float:
        return max(time.monotonic() - self._started, 1e-6)

    def _draw(self) -> None:
        if self._bar is None:
            return
        parts = [f"{self.rows:,}" + (f"/{self._total:,}" if self._total else "") + " rows"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if new := self.rows - self._before.rows:
            parts.append(f"{self._tokens / self._seconds:,.1f} tokens/s")
            if self._total:
                parts.append(
                    f"{_clock(max(self._total - self.rows, 0) * self._seconds / new)} left"
                )
        self._bar.update(self._bar.task_ids[0], completed=self.rows, description=" · ".join(parts))


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
