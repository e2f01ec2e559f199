"""Where values come from: config.toml, BEAMCHAT_* variables, and the files that options name."""

import dataclasses
import json
import os
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import (
    EXAMPLE_OPTIONS,
    MODEL_OPTIONS,
    SEARCH_OPTIONS,
    ExampleOptions,
    ModelOptions,
    merge,
    split_model,
    without_idle_judging,
)
from beamchat.chat.options.kinds import FUNCTION, parse_options
from beamchat.chat.options.overrides import idle_narrowing
from beamchat.chat.options.passages import PASSAGE_OPTIONS, PassageOptions
from beamchat.chat.textfiles import read_json, read_text
from beamchat.models.files import replacing, user_path

CONFIG_VERSION = 1
_OPTIONS = {
    name: option
    for name, option in (MODEL_OPTIONS | SEARCH_OPTIONS | EXAMPLE_OPTIONS | PASSAGE_OPTIONS).items()
    if option.kind is not FUNCTION
}


def with_preferences(
    flags: Mapping[str, Any],
    notify: Notify | None = None,
    requested: Mapping[str, Any] | None = None,
) -> tuple[ModelOptions, dict[str, Any]]:
    """The model options, and the search options that the user named anywhere.

    `requested` has the options of a request in a file, which only the flags override.
    """
    typed = parse_options(_OPTIONS, read_files(flags, notify))
    named = merge(_from_config(notify), _from_environment(notify), requested or {}, typed)
    named = without_idle_judging(named, but=[*typed, *(requested or ())])
    from_request = {name: named[name] for name in (named.keys() - typed) & {*(requested or ())}}
    for name in idle_narrowing(named, from_request):
        if named.pop(name) != _OPTIONS[name].default and notify:
            notify(f'The request\'s "{name}" is ignored, as there is no temperature above 0.')
    model = {name: named.pop(name) for name in MODEL_OPTIONS if name in named}
    alias, suffix = split_model(model.get("model", ""))
    if suffix and "quantize" not in typed:
        model.pop("quantize", None)
    elif suffix and "model" not in typed:
        model["model"] = alias
    standing = "template_var" in model and "template_var" not in flags
    search = {name: value for name, value in named.items() if name in SEARCH_OPTIONS}
    return dataclasses.replace(ModelOptions.of(model), template_var_optional=standing), search


def standing_model() -> str | None:
    return _preferences(["model"], {}).get("model")


def save_model(name: str) -> None:
    """In a config that has none. The top of a TOML file is outside any table."""
    path = config_file()
    before = read_text(path) if path.exists() else f"version = {CONFIG_VERSION}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(f"model = {json.dumps(name, ensure_ascii=False)}\n{before}", "utf-8")


def example_preferences(flags: Mapping[str, Any]) -> ExampleOptions:
    named = _preferences(EXAMPLE_OPTIONS, flags)
    if named.get("examples") is None:  # standing values wait for a command that has examples
        named = {name: named[name] for name in named.keys() & {*flags, "embedder"}}
    return ExampleOptions.of(named)


def passage_preferences(flags: Mapping[str, Any]) -> PassageOptions:
    named = _preferences(PASSAGE_OPTIONS, flags)
    if named.get("passages") == "off" and "min_relevance" not in flags:
        named.pop("min_relevance", None)
    return PassageOptions.of(named)


def _preferences(only: Collection[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Only these are read, since another option's file may be a pipe, which has been read."""
    typed = {name: flags[name] for name in only if name in flags}
    return _from_config(None, only) | _from_environment(None, only) | typed


def read_files(given: Mapping[str, Any], notify: Notify | None = None) -> dict[str, Any]:
    """`given`, with a file's content in the place of its path. Parsing itself opens no file."""
    named = dict(given)
    for name, read in (("json_schema", _read_schema), ("choices_file", read_lines)):
        if (typed := named.get(name)) and isinstance(typed, str | os.PathLike):
            try:
                named[name] = read(os.fspath(typed), notify)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{_OPTIONS[name].flag}: {error}") from None
    return named


def _read_schema(typed: str, notify: Notify | None) -> Any:
    path = user_path(typed)
    if os.path.exists(path):  # noqa: PTH110  (Path.exists raises on what is too long for a name)
        return read_json(path, notify)
    if not typed.lstrip().startswith("{"):
        raise ValueError(f"there is no such file as {typed:.200}.")
    try:
        return json.loads(typed)
    except json.JSONDecodeError as error:
        raise ValueError(f"{typed!r:.80} is not valid JSON: {error}.") from None


def read_lines(typed: str, notify: Notify | None) -> tuple[str, ...]:
    path = user_path(typed)
    lines = read_text(path, notify).splitlines()
    return tuple(filter(None, map(str.strip, lines)))


def _from_config(notify: Notify | None, only: Collection[str] = ()) -> dict[str, Any]:
    path = config_file()
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises if the folder is closed to us)
        return {}
    try:
        stated = tomllib.loads(read_text(path, notify))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    version = stated.pop("version", CONFIG_VERSION)
    if version != CONFIG_VERSION:
        raise InputError(f"{path} has version {version!r:.20}. Upgrade beamchat to read it.")
    named = {name.replace("-", "_"): value for name, value in stated.items()}
    named = {name: value for name, value in named.items() if name in only or not only}
    return _parsed(named, f"In {path}", notify)


def _from_environment(notify: Notify | None, only: Collection[str] = ()) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name in only or _OPTIONS:
        variable = f"BEAMCHAT_{name.upper()}"
        if value := os.environ.get(variable):
            named |= _parsed({name: value}, f"In {variable}", notify)
    return named


def _parsed(given: Mapping[str, Any], where: str, notify: Notify | None) -> dict[str, Any]:
    try:
        if "check" in given:
            raise UsageError("A check runs a command, so it comes only from --check or /set.")
        return parse_options(_OPTIONS, read_files(given, notify))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
