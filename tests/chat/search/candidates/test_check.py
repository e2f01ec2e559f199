import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from beamchat import Chatbot, ConstraintError
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import ModelOptions, SearchOptions
from support import toy
from support.checkpoints import save_tiny_chat_model
from support.families import FAMILIES
from support.models import load_oracle, log_softmax, oracle_logits, random_ids
from support.server import until

MODEL = toy.Speaker({"wrong": 0.6, "right": 0.25, "right too": 0.15})


def checked(check, model=MODEL, **options):
    return toy.search(model, **{"check": check, "beams": 5, "tries": 30, **options})


def failure(check, **options):
    with pytest.raises(ConstraintError) as raised:
        checked(check, **{"beams": 1, "tries": 1, **options})
    return str(raised.value)


@pytest.mark.parametrize("check", ["grep -qx right", lambda text: text == "right"])
def test_the_answer_is_one_that_passes(check):
    [answer] = checked(check).answers
    assert (answer.text, answer.agreement, answer.conclusion) == ("right", None, None)


def test_each_text_is_checked_once_and_a_pass_ends_the_tries():
    seen = []
    run = checked(lambda text: seen.append(text) or "right" in text, tries=500)
    assert sorted(seen) == sorted(set(seen))
    assert len(run.progress[-1].candidates) < 20
    assert {"passed", "failed"} <= {each.state for each in run.progress[-1].candidates}


def test_no_try_is_begun_after_a_pass():
    model = toy.Speaker({"no": 0.3, "ok": 0.3, "a long and predictable failure": 0.4})
    views = [each.candidates for each in checked("ok".__eq__, model, max_new_tokens=40).progress]
    passed = next(each for each in views if any(view.state == "passed" for view in each))
    assert len(views[-1]) == len(passed) and views[-1] != passed


@pytest.mark.parametrize("options", [{}, {"top": 2}, {"vote": True}, {"beams": 2, "tries": 6}])
@pytest.mark.parametrize("seed", range(4))
def test_a_slow_command_gives_what_waiting_for_it_would(options, seed, tmp_path, monkeypatch):
    """A function is waited for. The command is so slow that every row ends before its verdict."""
    monkeypatch.chdir(tmp_path)
    texts = ["no", "ok", "ok then", "not at all", "ok, but in the end rather long", "nothing doing"]
    model = toy.Speaker(dict(zip(texts, [0.25, 0.1, 0.15, 0.2, 0.2, 0.1], strict=True)))
    options, seen = {"seed": seed, "max_new_tokens": 40, "tries": 12, **options}, []
    waited = checked(lambda t: seen.append(t) or ("ok" in t and t[:2]), model, **options)
    run = checked("sleep 0.03; tee -a seen | grep -o ok", model, **options)
    assert run.answers == waited.answers
    assert Path("seen").read_text().splitlines() == seen


def test_rows_go_on_while_a_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def score(total, length):  # the command for "a" ends only when the long one has got this far
        if length > 10:
            Path("go").touch()
        return total / length

    model = toy.Speaker({"a": 0.6, "quite a lot longer": 0.4})
    command = "until [ -e go ]; do sleep 0.01; done; grep -qx a"
    assert checked(command, model, score_fn=score, max_new_tokens=40, tries=8).texts == ["a"]


def test_commands_take_turns_and_end_with_the_process(tmp_path):
    script = """if True:
        import os, time
        from types import SimpleNamespace as Task
        from beamchat.chat.search.candidates.check import Checker
        command = "echo $$ >> pids; sleep 100"
        check = Checker(Task(options=Task(check=command, check_timeout=100), row=None))
        assert all(check.verdict(text, wait=False) is None for text in "abc")
        while not os.path.exists("pids"):
            time.sleep(0.01)
        time.sleep(0.1)
        assert len(open("pids").readlines()) == 1
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_if_none_passes_the_error_has_the_best_and_the_complaint():
    message = failure("echo no good >&2; exit 3")
    assert "wrong" in message and "exited with 3:\nno good" in message
    assert "ZeroDivisionError" in failure(lambda text: 1 / 0)


@pytest.mark.parametrize("check", ["cut -c1-5", lambda text: text[:5]])
def test_in_a_vote_what_the_check_prints_is_the_conclusion(check):
    model = toy.Speaker({"wrong": 0.3, "right a": 0.24, "right b": 0.23, "right c": 0.23})
    assert checked(check, model, vote=True, temperature=1).answers[0].conclusion == "right"


def test_a_candidate_is_input_and_never_part_of_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "$(touch a) `touch b` '; touch c; ' é"
    model = toy.script(text)
    assert checked("cat > seen # {}", model, tries=1).texts == [text]
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("seen", text + "\n")]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return ") Z " not in stat.read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_slow_check_fails_and_its_children_are_ended(tmp_path):
    message = failure(f"sleep 100 & echo $! > {tmp_path}/pid; wait", check_timeout=0.5)
    assert "ended after 0.5 s" in message
    until(lambda: not is_running(int((tmp_path / "pid").read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_command_ends_when_its_answer_is_given_up(tiny_model, tmp_path):
    pid, check = tmp_path / "pid", f"echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid"

    def interrupting(total, length):
        if pid.exists():
            raise KeyboardInterrupt
        time.sleep(0.001)
        return total

    options = {"check_timeout": 500, "tries": 500, "max_new_tokens": 8, "score_fn": interrupting}
    with pytest.raises(KeyboardInterrupt):
        Chatbot.load(tiny_model).generate("a", check=f"{check}; sleep 500", **options)
    until(lambda: not is_running(int(pid.read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_command_ends_when_its_events_are_no_longer_read(tiny_model, tmp_path):
    pid, check = tmp_path / "pid", f"echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid"
    options = {"check_timeout": 500, "tries": 500, "max_new_tokens": 8}
    engine = load_engine(ModelOptions(model=str(tiny_model)), print)
    events = engine.events(Request("a", SearchOptions(check=f"{check}; sleep 500", **options)))
    while not pid.exists():
        next(events)
        time.sleep(0.001)
    events.close()
    until(lambda: not is_running(int(pid.read_text())))


def test_a_daemon_that_a_check_starts_is_not_waited_for(tmp_path):
    start = "import subprocess as s; print(s.Popen(['sleep', '100'], start_new_session=True).pid)"
    run = checked(f'{sys.executable} -c "{start}"', vote=True, beams=1, tries=1)
    os.kill(int(run.answers[0].conclusion), 9)  # raises if it had been waited for


def test_a_check_cannot_fill_the_disk():
    assert "printed more than" in failure("yes")


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_each_candidates_logprob_is_that_of_a_rescoring_with_no_cache(family, tmp_path):
    """Later tries start from the prompt's row, beside rows that are further on."""
    _, model_type, sizes = FAMILIES[family]
    tiny_model = save_tiny_chat_model(tmp_path, model_type=model_type, **sizes)
    prompt, oracle = random_ids(9), load_oracle(tiny_model)
    options = {"beams": 3, "tries": 8, "top": 8, "max_new_tokens": 12, "stop": ["e", "o"]}
    answers = (
        Chatbot.load(tiny_model).generate(tuple(prompt), check=lambda _: True, **options).answers
    )
    assert len({len(answer.token_ids) for answer in answers}) > 2
    for answer in answers:
        ids = answer.token_ids
        rows = log_softmax(oracle_logits(oracle, prompt + ids)[len(prompt) - 1 : -1])
        assert answer.logprob == pytest.approx(rows[range(len(ids)), ids].sum(), abs=1e-3)
