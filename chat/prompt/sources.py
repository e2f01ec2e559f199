"""Where a chat template comes from: the user's choice, the checkpoint, or ChatML."""

from contextlib import suppress
from typing import TYPE_CHECKING

from beamchat.chat.errors import InputError, ModelError, Notify, UsageError
from beamchat.chat.prompt.builtin import BUILT_IN, CHATML_MARKERS, ChatML
from beamchat.chat.prompt.variables import Variables
from beamchat.chat.textfiles import read_text
from beamchat.models.checkpoint.base import (
    DEFAULT_TEMPLATE,
    MAX_TEMPLATE_LENGTH,
    Checkpoint,
    TemplateSource,
)
from beamchat.models.files import user_path
from beamchat.models.tokenizer import Tokenizer

if TYPE_CHECKING:
    from beamchat.chat.prompt.jinja import JinjaTemplate

NO_TEMPLATE = "none"


def choose_template(
    tokenizer: Tokenizer,
    checkpoint: Checkpoint | None,
    choice: str | None,
    variables: Variables,
    notify: Notify,
) -> tuple[str, "JinjaTemplate | ChatML | None"]:
    """The template and its name. A base model has none, and can still continue raw text."""
    if found := None if choice in BUILT_IN else _jinja_source(checkpoint, choice, notify):
        from beamchat.chat.prompt.jinja import JinjaTemplate  # importing Jinja takes 50 ms

        name, source = found
        if not source.strip():
            raise InputError(f"The chat template {name} is empty.")
        if len(source) > MAX_TEMPLATE_LENGTH:
            raise InputError(
                f"The chat template {name} is over {MAX_TEMPLATE_LENGTH:,} characters."
            )
        return name, JinjaTemplate(source, name, tokenizer, variables)
    if choice is None and all(marker in tokenizer.markers for marker in CHATML_MARKERS):
        choice = ChatML.name
    if variables.values and not variables.optional:
        names = ", ".join(variables.values)
        raise UsageError(f"--template-var {names} needs a Jinja chat template, and none is in use.")
    return (choice, BUILT_IN[choice](tokenizer)) if choice else (NO_TEMPLATE, None)


def _jinja_source(
    checkpoint: Checkpoint | None, choice: str | None, notify: Notify
) -> TemplateSource | None:
    own = checkpoint.templates() if checkpoint else {}
    if choice is None:
        if own and DEFAULT_TEMPLATE not in own:
            raise ModelError(
                f"The model has no default chat template. Give --chat-template one of "
                f"{', '.join(own)}."
            )
        return own.get(DEFAULT_TEMPLATE)
    if choice in own:
        return own[choice]
    with suppress(OSError, RuntimeError):  # too long for a file's name, or ~nobody
        if (file := user_path(choice)).exists():
            return TemplateSource(choice, read_text(file, notify))
    names = ", ".join([*BUILT_IN, *own])
    raise UsageError(f"There is no chat template {choice[:200]!r}. Give {names} or a Jinja file.")
