import contextlib
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat import BeamchatError, InputError, UsageError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, ModelOptions, SearchOptions
from beamchat.chat.options.sources import read_files, read_lines, with_preferences
from beamchat.chat.textfiles import decode_text

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"beams": 0}, "--beams needs a whole number from 1 to 256"),
        ({"beams": 2.5}, "whole number"),
        ({"beams": True}, "whole number"),
        ({"length_penalty": "nan"}, "a number from"),
        ({"max_lag": "never"}, 'or "off"'),
        ({"stop": ""}, "not empty"),
        ({"preset": "best"}, "one of classic"),
        ({"bemas": 2}, "Did you mean 'beams'"),
        ({"top": 6}, "at least as many --beams"),
        ({"beams": 5, "groups": 2}, "multiple of --groups"),
        ({"min_new_tokens": 9, "max_new_tokens": 8}, "can't be above"),
        ({"regex": "a", "quote": True}, "--regex can't be combined with --quote"),
        ({"calibrate": True}, "needs choices"),
        ({"think": "hard"}, "on or off"),
        ({"logit_bias": {"fox": 1}}, "token ids"),
        ({"logit_bias": "5=101"}, "from -100 to 100"),
        ({"logit_bias": 5}, "token ids"),
        ({"choice": "a", "calibrate": True, "presence_penalty": 1}, "--presence-penalty"),
    ],
)
def test_a_bad_option_is_refused_by_name(given, said):
    with pytest.raises(UsageError, match=said):
        SearchOptions.of(given)


@pytest.mark.parametrize("given", [{"7": 1, "5": -2.5}, ["7=1", "5=-2.5"], [[5, -2.5], [7, 1]]])
def test_biases_are_read_as_requests_flags_and_manifests_spell_them(given):
    assert SearchOptions.of({"logit_bias": given}).logit_bias == ((5, -2.5), (7, 1))


def test_text_and_python_values_mean_the_same():
    typed = {"beams": "3", "length_penalty": "2", "max_lag": "off", "quote": "on", "require": "x"}
    native = {"beams": 3, "length_penalty": 2, "max_lag": None, "quote": True, "require": ["x"]}
    assert SearchOptions.of(typed) == SearchOptions.of(native)


def test_what_is_given_beats_what_is_implied():
    assert SearchOptions.of({"groups": 2}).beams == 6
    classic = SearchOptions.of({"preset": "classic", "beams": 2})
    assert (classic.beams, classic.repetition_penalty, classic.max_lag) == (2, 1.2, None)
    choice = SearchOptions.of({"choice": "a"})
    assert (choice.length_penalty, choice.repetition_penalty, choice.no_repeat_ngram) == (0, 1, 0)
    assert SearchOptions.of({"choice": "a", "length_penalty": 1}).length_penalty == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "choices").write_bytes("café \r\n\r\ntea\r\ncafé".encode(encoding))
    (tmp_path / "schema").write_bytes('{"const": "café"}\r\n'.encode(encoding))
    assert SearchOptions.of(read_files({"choices_file": tmp_path / "choices"})).choice == (
        "café",
        "tea",
    )
    assert SearchOptions.of(read_files({"json_schema": tmp_path / "schema"})).json_schema == {
        "const": "café"
    }


@pytest.mark.parametrize("name", ["json_schema", "choices_file"])
def test_parsing_opens_no_file(tmp_path, name):
    (tmp_path / "private").write_text("{}")
    with pytest.raises(UsageError, match="needs a"):
        SearchOptions.of({name: tmp_path / "private"})


@pytest.mark.parametrize("title", ["x", "a/b" * 2000])
def test_a_schema_may_be_typed_inline(title):
    schema = {"type": "integer", "title": title}
    assert read_files({"json_schema": " " + json.dumps(schema)}) == {"json_schema": schema}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (
            {"json_schema": "missing.json"},
            "^--json-schema: there is no such file as missing.json.$",
        ),
        ({"json_schema": "{type: integer}"}, "^--json-schema: '{type: integer}' is not valid JSON"),
        ({"choices_file": "missing.txt"}, "^--choices-file: Can't read missing.txt: No such file"),
    ],
)
def test_a_missing_file_and_bad_inline_json_are_told_apart(given, said):
    with pytest.raises(UsageError, match=said):
        read_files(given)


def test_a_file_that_is_not_unicode_gets_a_notice(tmp_path):
    notices = []
    (tmp_path / "choices").write_bytes("да\nнет".encode("cp1251"))
    with_preferences({"choices_file": tmp_path / "choices"}, notices.append)
    assert len(notices) == 1 and "choices as Windows-1252" in notices[0]
    assert notices[0].endswith("save it as UTF-8.")


def test_a_file_that_is_no_text_is_not_offered_the_inputs_flag(tmp_path):
    (tmp_path / "choices").write_bytes(bytes(range(8)) * 99)
    with pytest.raises(InputError, match="If it is, save it as UTF-8"):
        read_lines(str(tmp_path / "choices"), None)


@pytest.mark.parametrize(
    ("spelled", "value"),
    [("False", False), ("True", True), ("None", None), ("false", False), ('"False"', "False")],
)
def test_a_template_variable_may_be_spelled_as_in_python(spelled, value):
    assert ModelOptions.of({"template_var": f"x={spelled}"}).template_var == {"x": value}


def test_utf_8_with_a_flaw_is_never_taken_for_another_encoding():
    assert decode_text("héllo €".encode()[:-1], "stdin") == "héllo "
    with pytest.raises(InputError, match="byte 7"):
        decode_text("héllo ".encode() + b"\xff world", "stdin")


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)


@given(
    st.dictionaries(st.sampled_from(list(SEARCH_OPTIONS)), scalars | st.lists(scalars), max_size=2)
)
def test_any_values_give_options_or_a_clear_error(given):
    try:
        assert SearchOptions.of(read_files(given)).beams >= 1
    except BeamchatError as error:
        assert str(error)


class TestPreferences:
    def test_version_1_of_the_config_file(self, home):
        shutil.copy(FIXTURES / "config/v1.toml", home / "config.toml")
        model, search = with_preferences({})
        assert (model.model, model.system, model.threads) == ("135m", "Be brief.", 2)
        assert model.template_var == {"enable_thinking": False}
        assert search == {
            "beams": 8,
            "max_lag": None,
            "length_penalty": 0.5,
            "penalize_prompt": True,
            "stop": ("\n\n", "END"),
        }

    def test_flag_then_variable_then_file(self, home, monkeypatch):
        (home / "config.toml").write_text("beams = 2\ntop = 2\npatience = 2")
        monkeypatch.setenv("BEAMCHAT_BEAMS", "3")
        monkeypatch.setenv("BEAMCHAT_TOP", "3")
        assert with_preferences({"beams": "4"})[1] == {"beams": 4, "top": 3, "patience": 2}

    def test_a_flag_displaces_a_standing_constraint_or_budget(self, home):
        (home / "config.toml").write_text("choice = 'b'\nkv_budget = 64\nquantize = 'int8'")
        model, search = with_preferences({"regex": "a", "kv_budget": "off", "quantize": "off"})
        assert (search, model.kv_budget, model.quantize) == ({"regex": "a"}, None, None)

    def test_only_standing_template_variables_are_optional(self, home):
        (home / "config.toml").write_text("template_var = { enable_thinking = false }")
        assert with_preferences({})[0].template_var_optional
        assert not with_preferences({"template_var": ("a=1",)})[0].template_var_optional

    def test_a_date_may_be_tomls_own(self, home):
        (home / "config.toml").write_text("date = 2025-01-31")
        assert with_preferences({})[0].date == "2025-01-31"
        with pytest.raises(UsageError, match="--date needs a date"):
            with_preferences({"date": "2025-02-30"})

    def test_a_preset_flag_beats_the_file(self, home):
        (home / "config.toml").write_text("repetition-penalty = 1.5\nbeams = 2")
        options = SearchOptions.of(with_preferences({"preset": "exact"})[1])
        assert (options.repetition_penalty, options.beams) == (1, 2)

    @pytest.mark.parametrize(
        ("content", "error", "said"),
        [
            ("beams = ", InputError, "not valid TOML"),
            ("version = 2", InputError, "Upgrade"),
            ("beam = 3", UsageError, r"config\.toml.*Did you mean"),
            ("beams = 'many'", UsageError, r"config\.toml.*whole number"),
        ],
    )
    def test_a_bad_file_is_named(self, home, content, error, said):
        (home / "config.toml").write_text(content)
        with pytest.raises(error, match=said):
            with_preferences({})

    def test_a_bad_variable_is_named(self, monkeypatch):
        monkeypatch.setenv("BEAMCHAT_THREADS", "lots")
        with pytest.raises(UsageError, match="BEAMCHAT_THREADS"):
            with_preferences({})

    @given(content=st.binary(max_size=40) | st.text("beams=top[]{}\"'\n.1 ").map(str.encode))
    def test_any_file_gives_options_or_a_clear_error(self, home, content):
        (home / "config.toml").write_bytes(content)
        with contextlib.suppress(BeamchatError):
            assert with_preferences({"model": "135m"})[0].model == "135m"
