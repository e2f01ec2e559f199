"""The search options of each row: its own, over the batch's."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import InputError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions, merge


class RowOptions:
    """`named` is what the user gave. `kept` has the defaults that a resumed batch began with."""

    def __init__(self, named: Mapping[str, Any], kept: Mapping[str, Any] | None = None) -> None:
        self._named = dict(named)
        self._today = SearchOptions.of(named)
        if self._named.pop("choices_file", None):
            self._named["choice"] = self._today.choice  # so that a row's choices replace these too
        self._kept = dict(kept or {})
        self.shared = dataclasses.replace(self._today, **self._kept)

    def with_own(self, own: Mapping[str, Any], *, widen: bool = False) -> SearchOptions:
        """With `widen`, the search gets as many beams as the row wants answers."""
        if not own:
            return self.shared
        # A file of prompts may come from anyone, so it can't have us open another.
        if "choices_file" in own:
            raise InputError('A row can\'t name a choices_file. List them under "choice".')
        if not isinstance(own.get("json_schema", {}), Mapping):
            raise InputError("A row's json_schema must be the schema itself, as an object.")
        if widen and "top" in own and "beams" not in own:
            narrow, top = self.with_own({**own, "top": 1}), SEARCH_OPTIONS["top"].parse(own["top"])
            if top > narrow.beams:
                own = {**own, "beams": narrow.groups * math.ceil(top / narrow.groups)}
        options = SearchOptions.of(merge(self._named, own))
        untouched = {
            name: value
            for name, value in self._kept.items()
            if name not in own and getattr(options, name) == getattr(self._today, name)
        }
        return dataclasses.replace(options, **untouched)
