"""Click's side of the options: flags made from their declarations, and help in sections."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import click
from click.core import ParameterSource

from beamchat.chat.options.kinds import FUNCTION, Option, options_of

Completer = Callable[[], Collection[str]]


class Flag(click.Option):
    """Passes its text on as typed: the option's own kind checks it, as it does everywhere."""

    def __init__(
        self, option: Option, section: str, completer: Completer | None, default: object
    ) -> None:
        self.section = section
        kind, flag = option.kind, option.flag.rstrip("-")
        settings: dict[str, Any] = {"metavar": kind.metavar, "multiple": kind.repeatable}
        if not kind.metavar:
            settings = {"is_flag": True}
            if section != "Options":  # these may be on in a config file or a preset
                flag += f"/--no-{flag[2:]}"
        words = completer or (lambda: kind.words)
        if "FILE" in kind.metavar:
            settings["type"] = click.Path(readable=False)
        else:
            settings["shell_complete"] = lambda _context, _flag, typed: [
                word for word in words() if word.startswith(typed)
            ]
        shown = "" if default in (None, False, ()) else f"  [default: {default}]"
        shown += "  [repeatable]" if kind.repeatable else ""
        names = [name for name in (option.short, flag, option.name) if name]
        super().__init__(names, help=option.help + shown, **settings)


class FlagCommand(click.Command):
    """Its function receives only what the user typed, so defaults come from one place."""

    def invoke(self, ctx: click.Context) -> Any:
        for param in self.params:
            untyped = ctx.get_parameter_source(param.name or "") is ParameterSource.DEFAULT
            if isinstance(param, Flag) and untyped:
                del ctx.params[param.name or ""]
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def flags(
    group: type,
    section: str = "Options",
    only: Collection[str] = (),
    defaults: Mapping[str, str] | None = None,
    **completers: Completer,
) -> list[click.Parameter]:
    """A flag for each option that the dataclass `group` declares. Help shows the `defaults`."""
    return [
        Flag(option, section, completers.get(name), (defaults or {}).get(name, option.default))
        for name, option in options_of(group).items()
        if option.kind is not FUNCTION and (not only or name in only)
    ]
