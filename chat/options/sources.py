"""Where values come from: config.toml, BEAMCHAT_* variables, and the files that options name."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import MODEL_OPTIONS, SEARCH_OPTIONS, ModelOptions, merge
from beamchat.chat.options.kinds import FUNCTION, parse_options
from beamchat.chat.textfiles import read_json, read_text
from beamchat.models.files import user_path

CONFIG_VERSION = 1
_OPTIONS = {
    name: option
    for name, option in (MODEL_OPTIONS | SEARCH_OPTIONS).items()
    if option.kind is not FUNCTION
}


def with_preferences(flags: Mapping[str, Any]) -> tuple[ModelOptions, dict[str, Any]]:
    """The model options, and the search options that the user named anywhere."""
    named = merge(_from_config(), _from_environment(), parse_options(_OPTIONS, read_files(flags)))
    model = {name: named.pop(name) for name in MODEL_OPTIONS if name in named}
    standing = "template_var" in model and "template_var" not in flags
    return ModelOptions(**model, template_var_optional=standing), named


def read_files(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with a file's content in the place of its path. Parsing itself opens no file."""
    named = dict(given)
    for name, read in (("json_schema", read_json), ("choices_file", _read_lines)):
        if (path := named.get(name)) and isinstance(path, str | os.PathLike):
            try:
                named[name] = read(user_path(path))
            except ValueError as error:
                raise UsageError(f"{_OPTIONS[name].flag}: {error}") from None
    return named


def _read_lines(path: Path) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, read_text(path).splitlines())))


def _from_config() -> dict[str, Any]:
    path = config_file()
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises if the folder is closed to us)
        return {}
    try:
        stated = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    version = stated.pop("version", CONFIG_VERSION)
    if version != CONFIG_VERSION:
        raise InputError(f"{path} has version {version!r:.20}. Upgrade beamchat to read it.")
    return _parsed({name.replace("-", "_"): value for name, value in stated.items()}, f"In {path}")


def _from_environment() -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name in _OPTIONS:
        variable = f"BEAMCHAT_{name.upper()}"
        if value := os.environ.get(variable):
            named |= _parsed({name: value}, f"In {variable}")
    return named


def _parsed(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    try:
        return parse_options(_OPTIONS, read_files(given))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
