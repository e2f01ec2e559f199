"""What programs may rely on. fixtures/surface.json may gain entries, but never lose or change one.

After adding to the surface, record it: PYTHONPATH=. python tests/test_surface.py
"""

import dataclasses
import inspect
import json
from pathlib import Path

import beamchat
from beamchat.chat.options.declarations import MODEL_OPTIONS, PRESETS, SEARCH_OPTIONS
from beamchat.cli import commands
from docs import reference

PINNED = Path(__file__).parent / "fixtures" / "surface.json"


def parameters(function):
    """Each with its default; those that may be given by position, with that."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        bare = parameter.replace(annotation=parameter.empty)
        yield f"{place}: {bare}" if positional else str(bare)


def python_surface():
    for name in beamchat.__all__:
        public = getattr(beamchat, name)
        if dataclasses.is_dataclass(public):  # their fields are the JSON's too
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(public))
        elif issubclass(public, Exception):
            yield from (f"{name} is a {base.__name__}" for base in public.__mro__[1:-2])
        else:
            yield from (f"{name}({parameter})" for parameter in parameters(public))
        if name != "FixedMemoryCache":  # its methods are transformers' to define
            for method in (m for m in vars(public) if not m.startswith("_")):
                if callable(function := getattr(public, method)):
                    yield from (f"{name}.{method}({each})" for each in parameters(function))


def surface():
    return {
        "python": sorted(python_surface()),
        "options": sorted(MODEL_OPTIONS | SEARCH_OPTIONS),
        "presets": sorted(PRESETS),
        "flags": sorted(
            f"{name} {flag}"
            for name, command in commands.commands.items()
            for param in command.params
            for flag in param.opts + param.secondary_opts
        ),
    }


def test_nothing_public_has_gone_and_nothing_has_become_public_unnoticed():
    assert surface() == json.loads(PINNED.read_text())


def test_the_command_reference_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make docs`"


if __name__ == "__main__":
    PINNED.write_text(json.dumps(surface(), indent=1) + "\n")
