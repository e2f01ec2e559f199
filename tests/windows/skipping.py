"""A pytest plugin for Windows: the tests that can't run there are skipped, and counted."""

import re
from collections import Counter

import pytest

TORCH, TERMINAL = "needs torch", "needs a POSIX terminal"
FILES_AND_SIGNALS = "needs POSIX's signals, limits, modes or file names"
# By the error that stops a test.
CAUSES = {
    r"No module named '(torch|transformers|sentence_transformers)'|needs torch, which": TORCH,
    r"beamchat\[embeddings\]": TORCH,
    r"No module named '(termios|pexpect)'": TERMINAL,
    r"No module named 'ray'": "needs Ray",
    r"\[WinError 1314\]": "needs symbolic links",
    r"has no attribute '(mkfifo|SIGKILL)'|Unsupported signal|dev.{1,2}fd": FILES_AND_SIGNALS,
}
# By the start of a test's name.
NAMES = {
    TORCH: """test_without_the_c_kernels_auto test_nothing_released_has_gone
        test_nothing_has_become_public""",
    "runs a POSIX shell's commands": r"""test_a_slow_command_gives test_rows_go_on_while
        test_commands_take_turns test_if_none_passes test_a_candidate_is_input test_a_daemon_that
        test_in_a_vote_what_the_check_prints_is_the_conclusion[cut test_a_check_cannot_fill
        test_the_answer_is_one_that_passes[grep test_a_check_gets_bare test_a_check_reads_its_row
        test_a_check_is_set_in_the_chat test_copy[ test_llama_benchs_output test_a_full_disk
        test_a_batch_with_an_output_file_needs_no test_notices_with_nowhere
        test_a_closed_stdout_that_is_needed test_paths_as_typed_or_dropped[my\\
        test_completions_are_spelled_as_the_start_was[my\\""",
    FILES_AND_SIGNALS: """test_files_are_private test_a_replaced_file_keeps_its_permissions
        test_names_are_printable test_flags_are_defaults_no_prompt_is_logged_and_sigterm
        test_the_next_conversion_of_any_model test_a_check_sees_the_docstrings
        test_a_models_program_cannot""",
    "feigns a kill, and so leaves files open": """test_a_kill_at_any_moment
        test_nothing_of_a_conversation_stays_after_a_kill""",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, names in NAMES.items():
            if item.name.startswith(tuple(names.split())):
                item.add_marker(pytest.mark.skip(reason))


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
