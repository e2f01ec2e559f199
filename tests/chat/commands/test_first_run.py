import shutil
import tomllib

import pytest
from click.testing import CliRunner

from beamchat import UsageError
from beamchat.chat.command_line import commands
from beamchat.chat.commands.first_run import _choices
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.options.sources import save_model, with_preferences
from support.screen import Program


@pytest.fixture
def on_disk(tiny_model, tmp_path):
    """Variables under which the hub's cache holds one model, and no other can be fetched."""
    repository = tmp_path / "hub/models--some--model"
    shutil.copytree(tiny_model, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    return {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "HOME": str(tmp_path)}


def test_the_first_chat_asks_once_and_saves_the_choice(on_disk, home):
    (home / "config.toml").write_text("# mine\nbeams = 2\n")
    with Program("--threads", 2, **on_disk) as program:
        program.wait_for("Enter takes 1")
        assert "1  granite:int4  recommended" in program.screen.text
        program.type("7\r")
        program.wait_for("from 1 to 2")
        program.type("2\r")
        program.wait_for("some/model, 2 beams")
    assert (home / "config.toml").read_text() == 'model = "some/model"\n# mine\nbeams = 2\n'
    with Program(**on_disk) as program:
        program.wait_for("some/model, 2 beams")
    assert "Which model" not in program.screen.text


@pytest.mark.parametrize(("keys", "saved"), [("\r", "granite:int4"), ("\x04", None)])
def test_enter_takes_the_recommended_one_and_leaving_saves_nothing(on_disk, home, keys, saved):
    with Program("--threads", 2, **on_disk) as program:
        program.wait_for("Enter takes 1")
        program.type(keys)
        assert program.exit_code() == (1 if saved else 130)  # it can't be downloaded
    assert [tomllib.loads(f.read_text())["model"] for f in home.glob("*.toml")] == [saved] * bool(
        saved
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"threads": 4}, "1.7b:int4"),
        ({"threads": 8}, "3b:int4"),
        ({"backend": "torch"}, "granite"),
    ],
)
def test_more_cores_get_a_larger_model(options, name):
    assert next(iter(_choices(ModelOptions.of({"device": "cpu", **options})))) == name


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ({}, ("granite", "int4")),
        ({"model": "file.gguf"}, ("file.gguf", None)),
        ({"model": "3B:INT8"}, ("3b", "int8")),
        ({"model": "owner/name:int4"}, ("owner/name:int4", None)),
        ({"quantize": "off"}, ("granite", None)),
    ],
)
def test_a_suffix_quantises_its_own_model_alone(flags, model):
    save_model("granite:int4")
    options, _ = with_preferences(flags)
    assert (options.model, options.quantize) == model


def test_a_suffix_does_not_outlast_its_model_or_overrule_a_flag():
    assert ModelOptions.of({"model": "granite:int4"}).with_model("135m").quantize is None
    assert ModelOptions.of({"quantize": "int8"}).with_model("135m").quantize == "int8"
    with pytest.raises(UsageError, match="another --quantize"):
        with_preferences({"model": "granite:int4", "quantize": "int8"})


@pytest.mark.parametrize(
    ("config", "marked"), [("", ["360m"]), ('model = "granite:int4"', ["granite"]), ("[", [])]
)
def test_the_list_of_models_marks_the_one_that_was_chosen(home, config, marked):
    (home / "config.toml").write_text(config)
    done = CliRunner().invoke(commands, "models")
    assert done.exit_code == 0
    assert [line.split()[0] for line in done.stdout.splitlines() if "(default)" in line] == marked
