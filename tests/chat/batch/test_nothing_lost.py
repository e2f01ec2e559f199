"""Bad settings, --overwrite, retries and people's edits never cost an answer."""

import csv
import datetime
import functools
import itertools
import json
import random
import sys
from pathlib import Path

import pytest

from beamchat.chat.batch import manifest
from beamchat.chat.errors import BeamchatError, InputError, UsageError
from beamchat.models.errors import OutOfMemoryError
from support.batches import jsonl, parse_jsonl, run

FIXTURES = Path(__file__).parents[2] / "fixtures/batch"


@pytest.fixture(params=["out.jsonl", "out.csv"])
def output(request, batch, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    Path("in.txt").write_text("a\nb\nc\n")
    return Path(request.param)


def answers(output):
    """Each row's answer, or None, as a reader that knows nothing of beamchat sees it."""
    if output.suffix == ".jsonl":
        return [row["answer"] for row in parse_jsonl(output.read_text("utf-8"))]
    with output.open(encoding="utf-8-sig", newline="") as file:
        return [row["answer"] or None for row in csv.DictReader(file)]


def failing(*prompts):
    return lambda request: InputError("No.") if request.prompt[-1]["content"] in prompts else None


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"system": "fox " * 9000}, "context"),
        ({"template": "fox " * 9000 + "{text}"}, "context"),
        ({"system": "S", "chat_template": "refusing.jinja"}, "no system"),
        ({"kv_budget": 32, "beams": 8, "max_new_tokens": 99}, "--kv-budget"),
        ({"json_schema": {"const": "the quick brown fox"}, "max_new_tokens": 1}, "-n"),
    ],
    ids=["system", "template", "refusal", "budget", "length"],
)
def test_a_setting_that_fails_every_row_writes_nothing(
    tiny_model, tmp_path, monkeypatch, capsys, setting, cause
):
    monkeypatch.chdir(tmp_path)
    Path("refusing.jinja").write_text("{{ raise_exception('no system') }}")
    Path("in.txt").write_text("a\nb\n")
    output, good = Path("out.csv"), {"model": tiny_model, "max_new_tokens": 2}
    with pytest.raises(BeamchatError, match=cause):
        run("in.txt", output=output, **good | setting)
    assert not output.exists()
    assert "Error" not in capsys.readouterr().err  # the exception is the one message
    assert run("in.txt", output=output, **good) == 0
    before = output.read_bytes()
    with pytest.raises(BeamchatError, match=cause):
        run("in.txt", output=output, overwrite=True, **good | setting)
    assert run("in.txt", output=output, **good) == 0
    assert output.read_bytes() == before


def test_a_bad_setting_stops_the_run_at_once_even_after_rows_that_override_it(batch, engine):
    Path("in.jsonl").write_text(jsonl({"prompt": "a", "system": "Short."}, *"bcdefgh"))
    engine.fault = lambda request: None if request.prompt[1:] else InputError("Too long.")
    with pytest.raises(InputError, match="Too long"):
        batch("in.jsonl", output="out.jsonl")
    assert answers(Path("out.jsonl")) == ["A"]
    assert len(engine.requests) == 3


def test_a_field_that_no_row_has_is_a_bad_setting(batch, output):
    Path("in.jsonl").write_text(jsonl({"text": "a", "n": 1}, {"text": "b", "m": 2}))
    with pytest.raises(InputError, match="no 'txet'"):
        batch("in.jsonl", output=output, template="{txet}")
    assert {path.name for path in Path().glob("*out*")} <= {f".{output}.lock"}


def test_error_rows_alone_replace_no_answers_and_bind_no_settings(batch, engine, output):
    Path("bad.jsonl").write_text('{oops\n""\n')
    assert batch("bad.jsonl", output=output) == 1
    assert answers(output) == [None, None]
    assert batch("in.txt", output=output, beams=2) == 0
    with pytest.raises(InputError, match="No row has an answer"):
        batch("bad.jsonl", output=output, overwrite=True)
    assert answers(output) == ["A", "B", "C"]


@pytest.mark.parametrize("error", [MemoryError(), OutOfMemoryError("GPU")])
def test_running_out_of_memory_is_no_fault_of_a_row(batch, engine, output, error):
    def fault(request):
        if request.prompt[-1]["content"] == "b":
            raise error

    engine.fault = fault
    with pytest.raises(BeamchatError, match="--batch-size"):
        batch("in.txt", output=output)
    assert answers(output) == ["A"]


def test_overwriting_keeps_the_files_permissions_and_its_links(batch, output):
    batch("in.txt", output=output)
    output.chmod(0o600)
    link = Path("link" + output.suffix)
    link.symlink_to(output)
    batch("in.txt", output=link, overwrite=True, template="{text}x")
    assert (answers(output), output.stat().st_mode & 0o777) == (["AX", "BX", "CX"], 0o600)


def test_a_limit_is_a_start_that_a_later_run_carries_on(batch, engine, output, capsys):
    for limit, expected in ((1, "A"), (2, "AB"), (1, "AB"), (None, "ABC")):
        assert batch("in.txt", output=output, limit=limit) == 0
        assert answers(output) == list(expected)
    assert len(engine.requests) == 3
    for dry_run in (False, True):
        batch("in.txt", limit=2, dry_run=dry_run)
        assert len(parse_jsonl(capsys.readouterr().out)) == 2


def test_error_rows_are_retried_in_place_and_may_be_corrected(batch, engine, output, capsys):
    Path("in.jsonl").write_text('"a"\n"b"\n{oops\n"d"\n')
    engine.fault = failing("a")
    assert batch("in.jsonl", output=output) == 1
    Path("in.jsonl").write_text(jsonl(*"abcde"))
    with pytest.raises(InputError, match="--retry-errors"):
        batch("in.jsonl", output=output)
    engine.fault, engine.requests = failing(), []
    assert batch("in.jsonl", output=output, retry_errors=True, limit=2) == 1
    assert answers(output) == ["A", "B", None, "D"]
    assert batch("in.jsonl", output=output, retry_errors=True) == 0
    assert [request.prompt[0]["content"] for request in engine.requests] == list("ace")
    assert "5 rows (3 from an earlier run)" in capsys.readouterr().err
    batch("in.jsonl", output="unbroken" + output.suffix)
    assert output.read_bytes() == Path("unbroken" + output.suffix).read_bytes()


@pytest.mark.parametrize("flags", [{}, {"output": "out.csv", "overwrite": True}])
def test_retrying_needs_an_output_to_mend(batch, flags):
    with pytest.raises(UsageError, match="--retry-errors"):
        batch("in.txt", retry_errors=True, **flags)


@pytest.mark.parametrize(
    "saved",
    [
        bytes.rstrip,
        lambda content: content + b"\n\n",
        lambda content: content.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf").rstrip(),
    ],
)
@pytest.mark.parametrize("edit", [b"mine", b"5' nail"])
def test_an_edited_last_row_is_kept_however_the_editor_saves(batch, output, saved, edit):
    batch("in.txt", output=output, limit=2)
    output.write_bytes(saved(output.read_bytes().replace(b"B", edit)))
    assert batch("in.txt", output=output) == 0
    assert answers(output) == ["A", edit.decode(), "C"]


@pytest.mark.parametrize("row", [b"A", b"C"])
def test_an_edit_that_breaks_the_format_is_refused_not_dropped(batch, output, row):
    batch("in.txt", output=output)
    edited = output.read_bytes().replace(row, b'"mine').rstrip()
    output.write_bytes(edited)
    with pytest.raises(InputError, match="has been edited"):
        batch("in.txt", output=output)
    assert output.read_bytes() == edited


@pytest.mark.parametrize("heading", [b"", b",notes"])
def test_notes_beside_the_answers_are_no_failures_and_are_kept(batch, engine, heading, capsys):
    Path("in.txt").write_text("a\nb\nc\n")
    output, engine.fault = Path("out.csv"), failing("b")
    batch("in.txt", output=output)
    header, *rows = output.read_bytes().splitlines()
    noted = b"\r\n".join([header + heading, *(row + b",seen" for row in rows), b""])
    output.write_bytes(noted)
    capsys.readouterr()
    assert batch("in.txt", output=output) == 1
    assert "3 rows, 1 failed" in capsys.readouterr().err
    with pytest.raises(InputError, match="your notes on the row from line 2"):
        batch("in.txt", output=output, retry_errors=True)
    assert output.read_bytes() == noted


def test_an_answer_filled_in_by_hand_is_not_retried(batch, engine, output):
    engine.fault = failing("b")
    batch("in.txt", output=output)
    edited = output.read_bytes().replace(b"b,,", b"b,mine,")
    output.write_bytes(edited.replace(b'"answer": null', b'"answer": "mine"'))
    assert batch("in.txt", output=output, retry_errors=True) == 0
    assert answers(output) == ["A", "mine", "C"]


def test_a_batch_keeps_its_first_date(batch, engine, output):
    batch("in.txt", output=output, limit=1)
    first = engine.loaded[-1].date
    assert abs(datetime.date.fromisoformat(first) - datetime.date.today()).days <= 1
    stored = Path(f"{output}.resume")
    stored.write_text(stored.read_text().replace(first, "2020-02-29"))
    with pytest.raises(InputError, match="--date"):
        batch("in.txt", output=output, date="2021-01-01")
    batch("in.txt", output=output)
    assert engine.loaded[-1].date == "2020-02-29"


def test_every_newer_option_says_what_beamchat_did_without_it():
    first = json.loads((FIXTURES / "v1/out.csv.resume").read_text())["options"]
    assert manifest.OPTIONS.keys() - first.keys() <= manifest.BEFORE_IT_EXISTED.keys()


def test_an_option_that_a_manifest_lacks_does_not_take_a_new_default(batch, engine, output):
    batch("in.txt", output=output, limit=1)
    stored = json.loads(Path(f"{output}.resume").read_text())
    del stored["options"]["quantize"]
    earlier = manifest.Manifest(frozenset(), stored["options"])
    now = manifest.Manifest(frozenset(), stored["options"] | {"quantize": "int8"})
    assert earlier.kept_for(now, output) == {"quantize": None}


def test_a_closed_stdin_is_refused(batch, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(UsageError, match="Nothing is piped"):
        batch("-")


class Killed(BaseException):
    pass


def killed_after(calls, work):
    """Run `work`, but stop it as `kill -9` would after that many calls that change files.

    Clean-up code can't be kept from running, so the folder is put back as it was at that moment.
    """
    snapshot = None

    def watch(frame, event, function):
        nonlocal calls, snapshot
        changes = ("write", "truncate", "replace", "unlink", "open")
        if event == "c_return" and function.__name__ in changes and (calls := calls - 1) < 0:
            snapshot = {path: path.read_bytes() for path in Path().glob("*out*")}
            raise Killed

    sys.setprofile(watch)
    try:
        work()
    except Killed:
        pass
    finally:
        sys.setprofile(None)
        if snapshot is not None:
            for path in Path().glob("*out*"):
                path.unlink()
            for path, content in snapshot.items():
                path.write_bytes(content)
    return snapshot is not None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_kill_at_any_moment_of_overwriting_leaves_one_runs_rows_and_manifest(batch, output):
    old = functools.partial(batch, "in.txt", output=output)
    new = functools.partial(old, template="{text}x")
    for calls in itertools.count():
        old(overwrite=True)
        if not killed_after(calls, functools.partial(new, overwrite=True)):
            break
        is_old = answers(output) == ["A", "B", "C"]
        with pytest.raises(InputError, match="made with --template"):
            (new if is_old else old)()
        assert (old if is_old else new)() == 0
        assert is_old or answers(output) == ["AX", "BX", "CX"]
    assert calls > 10


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_mishaps_loses_or_doubles_an_answer(batch, engine, output, seed):
    chance = random.Random(seed)
    prompts = [f'row {n},\n"é"' if n % 3 else f"row {n}" for n in range(9)]
    Path("in.jsonl").write_text(jsonl(*prompts))
    version, kept = 0, []  # the template that the output was made with, and its answers

    def attempt(tried, **flags):
        return batch("in.jsonl", output=output, template=f"{{prompt}} v{tried}", **flags)

    for step in range(1, 31):
        overwrite, is_broken = chance.random() < 0.3, chance.random() < 0.2
        tried = step if overwrite or chance.random() < 0.1 else version
        flags = {"overwrite": overwrite, "retry_errors": not overwrite and chance.random() < 0.5}
        flaky = [f"{prompt} v{tried}" for prompt in chance.sample(prompts, 3)]
        engine.fault = (lambda request: InputError("Bad.")) if is_broken else failing(*flaky)
        flags["limit"] = chance.choice([None, 2, 5])
        refused = False
        try:
            killed_after(chance.randrange(60), lambda: attempt(tried, **flags))  # noqa: B023
        except InputError:
            refused = True
        now = answers(output) if output.exists() else []
        made_by = {int(answer.rpartition(" V")[2]) for answer in now if answer}
        if made_by != {version} and made_by:  # replaced: only on request, and by real answers
            assert made_by == {tried} and (overwrite or not any(kept)) and not is_broken
            version, kept = tried, []
        assert all(old is None or now[at] == old for at, old in enumerate(kept))
        assert not refused or is_broken or tried != version or not any(now) or overwrite
        for prompt, answer in zip(prompts[: len(now)], now, strict=True):
            assert answer is None or answer.removeprefix("MY ") == f"{prompt} v{version}".upper()

        if any(now) and chance.random() < 0.3:  # edited and saved without a final line end
            edited = output.read_bytes().replace(b"MY ROW", b"ROW").replace(b"ROW", b"MY ROW")
            output.write_bytes(edited.rstrip() if now[-1] else edited)
        kept = answers(output) if any(now) else []

    engine.fault = failing()
    assert attempt(version, retry_errors=True) == 0
    final = answers(output)
    assert [a.removeprefix("MY ") for a in final] == [f"{p} v{version}".upper() for p in prompts]
    assert all(old is None or final[at] == old for at, old in enumerate(kept))
