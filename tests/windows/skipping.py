"""A pytest plugin for Windows: a test that stops for want of one of these things is skipped."""

import re
from collections import Counter

import pytest

TORCH, TERMINAL = "needs torch", "needs a POSIX terminal"
CAUSES = {
    r"No module named '(torch|transformers|sentence_transformers)'|needs torch, which": TORCH,
    r"No module named '(termios|pexpect)'": TERMINAL,
    r"No module named 'ray'": "needs Ray",
    r"\[WinError 1314\]": "needs symbolic links",
}


@pytest.fixture(autouse=True)
def local_code_page(monkeypatch):
    """The tests run in UTF-8 mode, but the commands that they start run as a user's would."""
    monkeypatch.delenv("PYTHONUTF8", raising=False)


def skip_if_wanting(report, error):
    for pattern, reason in CAUSES.items():
        if report.failed and re.search(pattern, error):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"Skipped: {reason}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return skip_if_wanting(report, report.longreprtext.rstrip().rpartition("\n")[2])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return skip_if_wanting((yield), str(call.excinfo.value) if call.excinfo else "")


def pytest_terminal_summary(terminalreporter):
    counts = Counter(
        (report.longrepr[2].removeprefix("Skipped: "), report.when == "collect")
        for report in terminalreporter.stats.get("skipped", ())
    )
    for (reason, whole_files), count in counts.most_common():
        terminalreporter.line(f"{count:5} {'files' if whole_files else 'tests'} skipped: {reason}")
