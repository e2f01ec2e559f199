"""The options of `beamchat serve`. The command line imports this, so it stays light."""

import ipaddress
import os
import re
from dataclasses import dataclass

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import TEXTS, integer, option, text

KEY_VARIABLE = "BEAMCHAT_API_KEY"


@dataclass(frozen=True)
class ServeSettings:
    host: str = option(
        "127.0.0.1", text("ADDRESS"), "The address to listen on. Beyond loopback it needs a key."
    )
    port: int = option(8000, integer(0, 65535), "The port to listen on; 0 takes a free one.")
    api_key: str | None = option(
        None, text("KEY"), f"The key that clients must send; else ${KEY_VARIABLE}."
    )
    allow_host: tuple[str, ...] = option(
        (), TEXTS, "Let clients without a key call it by this name, such as host.docker.internal."
    )
    allow_origin: tuple[str, ...] = option(
        (), TEXTS, "Let pages or apps from this origin call it: http://localhost:3000, app://*."
    )
    also: tuple[str, ...] = option(
        (), TEXTS, "A further model that a request may name. It is loaded when one does."
    )
    memory_mb: int | None = option(
        None, integer(1), "Megabytes for the loaded models' weights; else there is no limit."
    )
    limit_beams: int = option(32, integer(1), "The most beams that a request may ask for.")
    limit_tokens: int = option(8192, integer(1), "The longest answer that a request may ask for.")
    limit_queue: int = option(128, integer(1), "The most requests at once, running or waiting.")
    limit_body_mb: int = option(4, integer(1), "The largest request, in megabytes.")

    def __post_init__(self) -> None:
        if self.key is None and not is_loopback(self.host):
            raise UsageError(
                f"Other machines may reach --host {self.host!r:.80}, so it needs a key: "
                f"set {KEY_VARIABLE}, or give --api-key."
            )
        if self.key is not None and not re.fullmatch(r"[!-~]+", self.key):
            raise UsageError("The API key must be ASCII, not empty, and without spaces.")
        for host in self.allow_host:
            if not re.fullmatch(r"[^/*\s]+", host):
                raise UsageError(f"--allow-host needs one machine's name, not {host!r:.80}.")
        for origin in self.allow_origin:
            # Any page can have a frame whose origin is null.
            if re.fullmatch(r"\*|null|(?i:https?://\*+)", origin):
                if self.key is None:
                    raise UsageError(
                        f"--allow-origin {origin!r} admits every web page, so it needs a key: "
                        f"set {KEY_VARIABLE}, or give --api-key."
                    )
            elif not re.fullmatch(r"(?i)[a-z][a-z\d+.-]*://[^/\s]*", origin):
                raise UsageError(
                    "--allow-origin needs a scheme, and no path, such as http://localhost:3000 "
                    f"or app://*, not {origin!r:.80}."
                )

    @property
    def key(self) -> str | None:
        return (os.environ.get(KEY_VARIABLE) or None) if self.api_key is None else self.api_key

    @property
    def origins(self) -> str:
        """A regular expression for those that are allowed."""
        patterns = (re.escape(origin).replace(r"\*", ".{0,255}") for origin in self.allow_origin)
        return f"(?i){'|'.join(patterns) or '(?!)'}"


def is_loopback(host: str) -> bool:
    """Told without DNS, since anyone can point a name of theirs at this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
