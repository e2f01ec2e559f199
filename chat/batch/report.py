"""What a batch says on stderr: notices, a progress bar and a summary."""

import time
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from beamchat.chat.batch.resume import Done
from beamchat.chat.batch.row import Row
from beamchat.chat.batch.verb import Outcome
from beamchat.chat.batch.write import describe_failure
from beamchat.chat.display import messages
from beamchat.chat.display.terminal import stderr_console
from beamchat.chat.errors import BeamchatError
from beamchat.chat.results import Result

MAX_NOTICES = 40
MAX_ROW_REPORTS = 5  # of failures, and again of notices about single rows
MAX_SILENT_FAILURES = 50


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
        self._before, self._tokens = done, 0
        self._errors: list[str] = []
        self._errors_said = 0
        self._noticed: set[str] = set()
        self._started = time.monotonic()
        self.bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            "rows{task.description}",
            TimeRemainingColumn(),
            console=stderr_console(),
            refresh_per_second=2,  # drawing takes time from the search
            transient=True,
            redirect_stdout=False,
        )
        self._task = self.bar.add_task("", total=total, completed=done.rows)

    def add(self, row: Row, outcome: Outcome) -> None:
        self.rows += 1
        if isinstance(outcome, BeamchatError):
            self.failed += 1
            if len(self._errors) < MAX_ROW_REPORTS:
                self._errors.append(describe_failure(row, outcome))
        elif isinstance(outcome, Result):
            self._tokens += outcome.usage.completion_tokens
            for notice in outcome.notices:
                if notice not in self._noticed and len(self._noticed) < MAX_ROW_REPORTS:
                    self._noticed.add(notice)
                    messages.notice(f"line {row.record.line}: {notice}")
        # If every row fails alike, one message at the end says it better.
        if self.answered or self.failed >= MAX_SILENT_FAILURES:
            self.say_errors()
        self.bar.update(
            self._task, completed=self.rows, description=self._failures() + self._speed()
        )

    @property
    def answered(self) -> int:
        return self.rows - self.failed

    def say_errors(self) -> None:
        for error in self._errors[self._errors_said :]:
            messages.error(error)
        self._errors_said = len(self._errors)

    def summary(self) -> str:
        text = messages.counted(self.rows, "row") + self._failures()
        text += f" ({self._before.rows:,} from an earlier run)" if self._before.rows else ""
        taken = timedelta(seconds=round(time.monotonic() - self._started))
        return f"{text} in {taken}{self._speed()}" if self._answered_now else text

    def _failures(self) -> str:
        return f", {self.failed:,} failed" if self.failed else ""

    @property
    def _answered_now(self) -> int:
        return self.answered - self._before.rows + self._before.failed

    def _speed(self) -> str:
        count, unit = (self._tokens, "tokens") if self._tokens else (self._answered_now, "rows")
        return f", {count / max(time.monotonic() - self._started, 1e-6):,.1f} {unit}/s"
