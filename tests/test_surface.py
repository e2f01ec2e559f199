"""What programs may rely on, as a list of facts: names, arguments, flags, values and JSON fields.

Each file in fixtures/released holds the facts of a release. Nothing writes those, and all of their
facts must stay true. fixtures/surface.json holds today's, so that none is added unnoticed.
After adding to the surface, record it: PYTHONPATH=. python tests/test_surface.py
"""

import csv
import dataclasses
import hashlib
import inspect
import json
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import beamchat
from beamchat.chat.options.declarations import MODEL_OPTIONS, PRESETS, SEARCH_OPTIONS
from beamchat.chat.options.kinds import options_of
from beamchat.cli import commands
from docs.scripts import reference
from support.checkpoints import save_tiny_chat_model

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / "surface.json"
FIRST_RELEASE = FIXTURES / "released/surface-0.1.0.json"
SECOND_RELEASE = FIXTURES / "released/surface-0.1.0-2.json"
RELEASED = {  # each with its SHA-256
    FIRST_RELEASE: "c14eac191240b6c1fd0f8163a95ba0d255d0dc8ae11cce5b8f39f1a4ff45385d",
    SECOND_RELEASE: "1584373ad9c7e3fea25070f9b87c52a5b109dd91e0544dd12826a376b8902a98",
}

# The ends of the released ranges, so that no range can narrow.
NUMBERS = ["-10", "0", "0.01", "1", "10", "32", "100", "256", "1000000000"]
SPELLINGS = {"on": ["true", "yes"], "off": ["false", "no"]}


def parameters(name, function):
    """Each with its default, and its place if it has one. A new required one breaks callers too."""
    listed = inspect.signature(function).parameters.values()
    for place, parameter in enumerate(listed):
        positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        bare = parameter.replace(annotation=parameter.empty)
        yield f"{name}({place}: {bare})" if positional else f"{name}({bare})"
    needed = (p.name for p in listed if p.default is p.empty and "VAR_" not in p.kind.name)
    yield f"{name} requires ({', '.join(needed)})"


def python_facts():
    for name in beamchat.__all__:
        public = getattr(beamchat, name)
        if inspect.isclass(public) and issubclass(public, Exception):
            yield from (f"{name} is a {base.__name__}" for base in public.__mro__[1:-2])
        else:
            yield from parameters(name, public)
        if name != "FixedMemoryCache":  # its methods are transformers' to define
            for member in (member for member in dir(public) if not member.startswith("_")):
                if inspect.isfunction(found := getattr(public, member)) or inspect.ismethod(found):
                    yield from parameters(f"{name}.{member}", found)
                elif isinstance(found, property):
                    yield f"{name}.{member}"


def option_facts():
    """The default of each option, a command's own included, and what it makes of a value."""
    yield from (f"{name} is a keyword" for name in MODEL_OPTIONS | SEARCH_OPTIONS)
    released = FIRST_RELEASE.read_text()
    for name, sets in PRESETS.items():  # one may come to set an option that is newer than it
        old = {key: value for key, value in sets.items() if f'"{key} is a keyword"' in released}
        yield f"preset {name} sets {sorted(old.items())}"
        yield from (f"preset {name} also sets {item}" for item in sets.items() - old.items())
    for group in filter(
        dataclasses.is_dataclass, vars(inspect.getmodule(commands.callback)).values()
    ):
        for name, option in options_of(group).items():
            yield f"{name} defaults to {option.default!r}"
            words = [each for w in option.kind.words for each in (w, *SPELLINGS.get(w, ()))]
            numeric = option.kind.metavar.split("|")[0] in ("N", "X")
            for value in words + (NUMBERS if numeric else ["name=value"]):
                with suppress(beamchat.BeamchatError):
                    yield f"{name} reads {value} as {str(option.parse(value))!r}"


def flag_facts():
    for name, command in commands.commands.items():
        for param in command.params:
            shape = "takes no value" if getattr(param, "is_flag", False) else "takes a value"
            shape += ", repeatedly" * param.multiple
            yield from (f"{name} {flag} {shape}" for flag in param.opts + param.secondary_opts)
            yield from (f"{name} {flag} is {param.opts[-1]}" for flag in param.opts[:-1])
        yield f"{name} requires {[param.name for param in command.params if param.required]}"


def fields(path, value):
    """The path and type of everything in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{path}[]", item)
    else:
        yield f"{path}: {type(value).__name__}"


def output_facts(model):
    """From running each command that writes for programs. Leaves files in the current folder."""

    def run(*words):
        environment = {"BEAMCHAT_HOME": str(Path("home").resolve())}
        done = CliRunner().invoke(commands, words, env=environment, catch_exceptions=False)
        return done.stdout

    def batch(rows, output):
        Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        run("batch", "in.jsonl", "-o", output, *choosing)
        return Path(output).read_text(encoding="utf-8-sig").splitlines()

    choosing = ["-m", str(model), "--threads", "1", "--choice", "one", "--choice", "two"]
    shutil.copytree(FIXTURES / "conversations", "home/conversations")
    for name, *words in [
        ["generate", "hello", *choosing],
        ["tokenize", "hello", "-m", str(model)],
        ["info", "-m", str(model)],
        ["sessions"],
    ]:
        yield from fields(f"{name} --json ", json.loads(run(name, *words, "--json")))
    # No types here: they depend on what this machine has downloaded.
    listed = json.loads(run("models", "--json"))
    yield from (f"models --json [].{key}" for key in listed[0])
    yield from (f"alias {m['alias']} is {m['model']}" for m in listed if m["alias"])

    rows = [{"id": "good", "prompt": "hello"}, {"id": "bad", "prompt": "hello", "beams": 0}]
    for line in map(json.loads, batch(rows, "out.jsonl")):
        yield from fields(f"batch, {line['id']} row ", line)
    yield f"batch, CSV columns {next(csv.reader(batch(rows[:1], 'out.csv')))}"
    bodies = {"good": {"messages": [{"role": "user", "content": "hello"}]}, "bad": {}}
    requests = [{"custom_id": name, "body": body} for name, body in bodies.items()]
    for line in map(json.loads, batch(requests, "openai.jsonl")):
        yield from fields(f"batch, {line['custom_id']} OpenAI request ", line)


def surface(model):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        facts = {
            "python": python_facts(),
            "options": option_facts(),
            "flags": flag_facts(),
            "output": output_facts(model),
        }
        return {part: sorted(set(found)) for part, found in facts.items()}


@pytest.fixture(scope="module")
def today(tiny_model):
    return surface(tiny_model)


@pytest.mark.parametrize("record", RELEASED, ids=lambda path: path.stem)
def test_the_record_of_a_release_is_untouched(record):
    assert hashlib.sha256(record.read_text().encode()).hexdigest() == RELEASED[record]


@pytest.mark.parametrize("record", RELEASED, ids=lambda path: path.stem)
def test_nothing_released_has_gone_or_changed(today, record):
    released = json.loads(record.read_text())
    assert [fact for part in released for fact in released[part] if fact not in today[part]] == []


def test_nothing_has_become_public_unnoticed(today):
    assert today == json.loads(CURRENT.read_text())


def test_the_command_reference_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make docs`"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        facts = surface(save_tiny_chat_model(Path(scratch)))
    CURRENT.write_text(json.dumps(facts, indent=1) + "\n")
