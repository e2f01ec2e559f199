"""The user's standing options: config.toml, and BEAMCHAT_* variables over it."""

import os
import tomllib
from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import MODEL_OPTIONS, SEARCH_OPTIONS, ModelOptions, merge
from beamchat.chat.options.kinds import FUNCTION, parse_options
from beamchat.chat.textfiles import read_text

CONFIG_VERSION = 1
_OPTIONS = {
    name: option
    for name, option in (MODEL_OPTIONS | SEARCH_OPTIONS).items()
    if option.kind is not FUNCTION
}


def with_preferences(flags: Mapping[str, Any]) -> tuple[ModelOptions, dict[str, Any]]:
    """The model options, and the search options that the user named anywhere."""
    named = merge(_from_config(), _from_environment(), parse_options(_OPTIONS, flags))
    model = {name: named.pop(name) for name in MODEL_OPTIONS if name in named}
    return ModelOptions(**model), named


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
        return parse_options(_OPTIONS, given)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
