"""The options that a row or a request sets for itself. It may come from anyone."""

import math
from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.options.declarations import (
    CHECKING,
    NARROWING,
    SEARCH_OPTIONS,
    SearchOptions,
    merge,
)
from beamchat.chat.options.kinds import parse_options

_ONCE_IGNORED = (
    *(*NARROWING, "logprobs", "tries", "min_agreement"),
    *("frequency_penalty", "presence_penalty", "logit_bias"),
)
_ONLY_AS_BOOLEANS = ("vote", "code", "guard", "show_schema")  # a "code" of 1 is data


def overridden(
    defaults: Mapping[str, Any], own: Mapping[str, Any], *, widen: bool = False
) -> SearchOptions:
    """With `widen`, the search gets as many beams as `own` wants answers."""
    # Only options/sources.py opens files, so this is for the sake of the message.
    if "choices_file" in own:
        raise InputError('A choices_file can\'t be named here. List the choices under "choice".')
    assert own.keys().isdisjoint(CHECKING)
    if not isinstance(own.get("json_schema", {}), Mapping):
        raise InputError("Here, json_schema must be the schema itself, as an object.")
    idle = idle_narrowing(defaults, own)
    own = {name: value for name, value in own.items() if name not in idle}
    if widen and "top" in own and "beams" not in own:
        narrow = overridden(defaults, own | {"top": 1})
        if (top := SEARCH_OPTIONS["top"].parse(own["top"])) > narrow.beams:
            own["beams"] = narrow.groups * math.ceil(top / narrow.groups)
    return SearchOptions.of(merge(defaults, own))


def idle_narrowing(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """What `own` says about a sample though none is drawn. Clients send `top_p` regardless."""
    temperature = own.get("temperature", defaults.get("temperature", 0))
    if SEARCH_OPTIONS["temperature"].parse(temperature):
        return []
    return list(parse_options(SEARCH_OPTIONS, {k: v for k, v in own.items() if k in NARROWING}))


def is_foreign(name: str, value: object) -> bool:
    """Whether a stored field only shares its name with an option that is younger than it may be."""
    try:
        if name in _ONCE_IGNORED:
            SEARCH_OPTIONS[name].parse(value)
    except UsageError:
        return True
    return name in _ONLY_AS_BOOLEANS and not isinstance(value, bool)


def overridable(named: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own options, as the `defaults` of `overridden`."""
    defaults = dict(named)
    if defaults.pop("choices_file", None):  # so that other choices replace these too
        defaults["choice"] = SearchOptions.of(named).choice
    return defaults
