"""The one question that a first chat asks: which model?"""

import sys
from typing import NamedTuple

from beamchat.chat.display.messages import notice, one_line, report, size_in_bytes
from beamchat.chat.display.terminal import is_screen
from beamchat.chat.home import config_file
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.options.sources import save_model, standing_model
from beamchat.models.aliases import ALIAS_OF


class Recommended(NamedTuple):
    alias: str
    cores: int  # with these, five beams at int4 should write 30 tokens a second
    download: str


_BEST_FIRST = (
    Recommended("3b", 8, "6.2 GB"),
    Recommended("1.7b", 4, "3.4 GB"),
    Recommended("granite", 0, "705 MB"),
)


def is_first_run() -> bool:
    return (
        bool(sys.stdin and sys.stdin.isatty() and is_screen(sys.stderr))
        and standing_model() is None
    )


def ask_for_model(options: ModelOptions) -> str:
    """Saves the answer in the config."""
    choices = _choices(options)
    report("Which model should answer?")
    width = max(map(len, choices))
    for number, (name, remark) in enumerate(choices.items(), 1):
        report(f"{number:>3}  {one_line(name):<{width}}  {remark}")
    by_reply = {str(number): name for number, name in enumerate(choices, 1)}
    by_reply |= {name.casefold(): name for name in choices} | {"": by_reply["1"]}
    while (reply := _reply()) not in by_reply:
        notice(f"Give a number from 1 to {len(choices)}.")
    name = by_reply[reply]
    try:
        save_model(name)
        notice(f"Saved in {config_file()}, for every command that is given no -m.")
    except OSError as error:
        notice(f"Can't save the choice in {config_file()}: {error.strerror}.")
    return name


def _reply() -> str:
    print("Enter takes 1: ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.buffer.readline()):
        raise KeyboardInterrupt  # Ctrl-D leaves, as Ctrl-C does
    return line.decode(errors="replace").strip().casefold()


def _choices(options: ModelOptions) -> dict[str, str]:
    """Each as -m takes it, with a remark: the recommended one, then those on disk."""
    from beamchat.chat.commands.inventory import downloaded  # these would delay every later start
    from beamchat.models.kernels.choice import choose_backend

    on_disk = {
        ALIAS_OF.get(name, name): f"on disk, {size_in_bytes(facts['size_bytes'])}"
        for name, facts in downloaded()
        if "error" not in facts
    }
    backend = choose_backend(options.backend, options.device, options.threads, lambda _: None)
    cores = backend.threads if backend.instruction_set else 0  # only the native kernels have int4
    best = next(each for each in _BEST_FIRST if cores >= each.cores)
    name = best.alias + ":int4" * bool(cores and not options.quantize)
    where = "on disk" if best.alias in on_disk else f"a download of {best.download}"
    remark = f"recommended: the best that is quick here; {where}"
    return {name: remark} | {other: said for other, said in on_disk.items() if other != name}
