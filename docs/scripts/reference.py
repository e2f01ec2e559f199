"""Writes commands.md from the commands' own help. A test checks that it is up to date."""

from pathlib import Path

import click

from beamchat.chat.options.declarations import PRESETS
from beamchat.cli import commands

PAGE = Path(__file__).parents[1] / "commands.md"
SHARED = ("Model options", "Search options")


def table(context: click.Context, params: list[click.Parameter]) -> str:
    rows = ["| Option | Meaning |", "|---|---|"]
    for param in params:
        flag, meaning = (cell.replace("|", "\\|") for cell in param.get_help_record(context))
        rows.append(f"| `{flag}` | {' '.join(meaning.split())} |")
    return "\n".join(rows)


def sections(command: click.Command) -> dict[str, list[click.Parameter]]:
    grouped: dict[str, list[click.Parameter]] = {}
    for param in command.params:
        if isinstance(param, click.Option):
            grouped.setdefault(getattr(param, "section", "Options"), []).append(param)
    return grouped


def describe(command: click.Command, shared: dict[str, list[click.Parameter]]) -> list[str]:
    context = click.Context(command, info_name=f"beamchat {command.name}")
    summary, examples = command.help.split("\b")
    examples = "\n".join(line.strip() for line in examples.strip().splitlines()[1:])
    grouped = sections(command)
    whole = [title for title in SHARED if len(grouped.get(title, ())) == len(shared[title])]
    own = [param for title, params in grouped.items() if title not in whole for param in params]
    links = " and ".join(f"[{t.lower()}](#{t.lower().replace(' ', '-')})" for t in whole)
    return [
        f"## {command.name}",
        f"`{' '.join([context.info_name, *command.collect_usage_pieces(context)])}`",
        " ".join(summary.split()) + (f" It takes the {links}." if links else ""),
        f"```sh\n{examples}\n```",
        table(context, own),
    ]


def page() -> str:
    generate = commands.commands["generate"]
    shared = sections(generate)
    parts = ["# Commands", "<!-- Written by `make docs`. Edit the code, not this page. -->"]
    for command in commands.commands.values():
        parts += describe(command, shared)
    for title in SHARED:
        parts += [f"## {title}", table(click.Context(generate), shared[title])]
    presets = ["| Preset | Sets |", "|---|---|"]
    for name, options in PRESETS.items():
        spelled = (f"`{k}={'off' if v is None else v}`" for k, v in options.items())
        presets.append(f"| `{name}` | {', '.join(spelled)} |")
    return "\n\n".join([*parts, "## Presets", "\n".join(presets)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
