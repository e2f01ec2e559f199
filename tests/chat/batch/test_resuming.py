import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from beamchat.chat.errors import BeamchatError, InputError, ModelError
from support.batches import jsonl, parse_jsonl, run

FIXTURES = Path(__file__).parents[2] / "fixtures/batch"
TABLE = 'id,prompt\n1,"a,\n""é"""\n2,\n3,b,c\n4,d\n'


@pytest.fixture(params=["out.jsonl", "out.csv"])
def output(request, batch):
    Path("in.csv").write_text(TABLE, "utf-8")
    return Path(request.param)


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def test_a_cut_anywhere_is_mended(batch, output, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    assert batch("in.csv", output=output) == 1
    whole = output.read_bytes()
    delicate = [at for at, byte in enumerate(whole) if byte in b"\r\n}" or byte > 127]
    for size in {*range(0, len(whole), 5), *delicate, *(at + 1 for at in delicate)}:
        output.write_bytes(whole[:size])
        assert batch("in.csv", output=output) == 1
        assert output.read_bytes() == whole


def test_a_cold_engine_resumes_to_the_same_bytes(tiny_model, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text("".join(f"the quick brown fox {number}\n" for number in range(6)))
    options = {"model": str(tiny_model), "output": output, "max_new_tokens": 4, "batch_size": 2}
    run(source, **options)
    whole = output.read_bytes()
    keep_lines(output, 3)
    run(source, **options)
    assert output.read_bytes() == whole


def test_each_row_is_answered_once_across_interruptions(batch, engine, capsys):
    def interrupt(request):
        if len(engine.requests) >= 2 * len(engine.loaded):
            raise KeyboardInterrupt

    Path("in.txt").write_text("a\nb\nc\nd\ne\n")
    engine.before_answer = interrupt
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            batch("in.txt", output="out.jsonl")
        assert "run the same command" in capsys.readouterr().err
    assert batch("in.txt", output="out.jsonl") == 0
    assert [request.prompt[0]["content"] for request in engine.requests] == list("abcde")
    assert batch("in.txt", output="out.jsonl") == 0
    assert len(engine.loaded) == 3  # a finished batch needs no model


def test_a_full_disk_leaves_whole_rows_to_resume_from(batch, output):
    resource = pytest.importorskip("resource")
    Path("in.txt").write_text(("x" * 300 + "\n") * 20)
    batch("in.txt", output="whole" + output.suffix)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(BeamchatError, match="same command again"):
            batch("in.txt", output=output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_bytes().endswith(b"\n")
    assert batch("in.txt", output=output) == 0
    assert output.read_bytes() == Path("whole" + output.suffix).read_bytes()


def test_two_runs_cannot_write_one_output(batch, engine, output):
    def second_run(request):
        with pytest.raises(InputError, match="Another run"):
            batch("in.csv", output=link, overwrite=True)

    link = Path("link" + output.suffix)
    link.symlink_to(output)
    engine.before_answer = second_run
    batch("in.csv", output=output)
    assert len(engine.requests) == 2


@pytest.mark.parametrize(
    "change",
    [{"beams": 3}, {"preset": "exact"}, {"system": "S"}, {"template": "{prompt}?"}, {"stop": "x"}],
)
def test_other_settings_are_refused_whether_added_or_dropped(batch, output, change):
    for before, after in (({}, change), (change, {})):
        batch("in.csv", output=output, overwrite=True, **before)
        written = output.read_bytes()
        with pytest.raises(InputError, match=f"made with --{next(iter(change))}"):
            batch("in.csv", output=output, **after)
        assert output.read_bytes() == written


@pytest.mark.parametrize(
    "change",
    [{"batch_size": 2}, {"threads": 1}, {"beams": 5}, {"model": "./echo"}, {"delimiter": ","}],
)
def test_what_changes_no_answer_may_change(batch, output, change):
    batch("in.csv", output=output)
    whole = output.read_bytes()
    keep_lines(output, 3)
    batch("in.csv", output=output, **change)
    assert output.read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("echo/model.safetensors", {}),
        ("chat.jinja", {"chat_template": "chat.jinja"}),
        ("labels.txt", {"choices_file": "labels.txt"}),
    ],
)
def test_files_count_by_their_content(batch, output, name, option):
    Path(name).write_text("one")
    batch("in.csv", output=output, **option)
    Path(name).write_text("two")
    with pytest.raises(InputError, match="--overwrite"):
        batch("in.csv", output=output, **option)


@pytest.mark.parametrize(
    "other", [TABLE.replace("4,d", "4,dd"), TABLE.replace("4,d\n", ""), TABLE.replace("id", "no")]
)
def test_other_input_is_refused(batch, output, other):
    batch("in.csv", output=output)
    written = output.read_bytes()
    Path("in.csv").write_text(other, "utf-8")
    with pytest.raises(InputError, match="other input"):
        batch("in.csv", output=output)
    assert output.read_bytes() == written


def test_other_openai_requests_under_the_same_ids_are_refused(batch):
    def write(text):
        body = {"messages": [{"role": "user", "content": text}]}
        Path("in.jsonl").write_text(jsonl({"custom_id": "1", "body": body}))

    write("a")
    assert batch("in.jsonl", output="out.jsonl") == batch("in.jsonl", output="out.jsonl") == 0
    write("b")
    with pytest.raises(InputError, match="other input"):
        batch("in.jsonl", output="out.jsonl")


def test_rows_added_to_the_input_are_answered(batch, engine, output):
    batch("in.csv", output=output)
    Path("in.csv").write_text(TABLE + "5,new\n", "utf-8")
    batch("in.csv", output=output)
    assert len(engine.requests) == 3
    assert b"NEW" in output.read_bytes()


def test_someone_elses_file_is_kept_until_a_model_is_there_to_overwrite_it(
    batch, output, monkeypatch
):
    def fail(options, notify):
        raise ModelError("No.")

    output.write_text("precious")
    with pytest.raises(InputError, match="--overwrite"):
        batch("in.csv", output=output)
    monkeypatch.setattr("beamchat.chat.engine.loading.load_engine", fail)
    with pytest.raises(ModelError):
        batch("in.csv", output=output, overwrite=True)
    assert output.read_text() == "precious"


def test_a_batch_outlives_a_changed_default_and_a_new_option(batch, engine, capsys):
    Path("in.jsonl").write_text(
        jsonl("a", "b", {"prompt": "c", "top": 2}, {"prompt": "d", "choice": "x"})
    )
    batch("in.jsonl", output="out.jsonl")
    keep_lines(Path("out.jsonl"), 1)
    stored = json.loads(Path("out.jsonl.resume").read_text())
    stored["options"] |= {"no_repeat_ngram": 99, "kv_budget": 64}
    del stored["options"]["patience"]
    Path("out.jsonl.resume").write_text(json.dumps(stored))

    assert batch("in.jsonl", output="out.jsonl") == 0
    assert [request.options.no_repeat_ngram for request in engine.requests[4:]] == [99, 99, 0]
    assert engine.loaded[-1].kv_budget == 64
    assert "Keeping --no-repeat-ngram 99" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ('{"version": 3}', "newer"),
        ('{"version": 1, "options": {"sparkle": 1}}', "newer"),
        ('{"version": 1, "opt', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_manifest_that_we_cannot_follow_is_refused(batch, output, manifest, cause):
    batch("in.csv", output=output)
    Path(f"{output}.resume").write_text(manifest)
    with pytest.raises(InputError, match=cause):
        batch("in.csv", output=output)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_version_1_is_resumed(batch, engine, name):
    """Each fixture has four rows, of which one failed, and a torn fifth."""
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    assert batch("in.jsonl", output=name, beams=2) == 1
    assert [request.prompt[0]["content"] for request in engine.requests] == ["last"]
    assert engine.requests[0].ignore_reasoning and engine.loaded[0].date is None  # as it began
    assert Path(name).read_bytes().startswith((FIXTURES / "v1" / name).read_bytes())
    if name == "out.jsonl":
        assert len(parse_jsonl(Path(name).read_text("utf-8"))) == 5


def test_rows_set_no_option_that_is_younger_than_their_batch(batch, engine, capsys):
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    own = {"temperature": 1, "top_p": 0.5, "top_k": 2, "min_p": 0.1, "logprobs": 1}
    body = {"messages": [{"role": "user", "content": "hi"}], **own}
    with Path("in.jsonl").open("a") as source:
        source.write(jsonl({"prompt": "hi", **own}, {"custom_id": "s", "body": body}))
    batch("in.jsonl", output="out.jsonl", beams=2)
    last, *added = (request.options for request in engine.requests)
    assert added == [dataclasses.replace(last, temperature=1)] * 2
    assert capsys.readouterr().err.count("when this batch began") == 4
