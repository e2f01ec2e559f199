"""Where a chat template comes from: the user's choice, the checkpoint, or ChatML."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from beamchat.chat.errors import InputError, ModelError, UsageError
from beamchat.chat.prompt.builtin import BUILT_IN, CHATML_MARKERS, ChatML, Template
from beamchat.chat.textfiles import read_text
from beamchat.models.files import read_model_json, user_path
from beamchat.models.tokenizer import Tokenizer

MAX_TEMPLATE_LENGTH = 250_000

NO_TEMPLATE = "none"


def choose_template(
    tokenizer: Tokenizer, folder: Path | None, choice: str | None, variables: Mapping[str, Any]
) -> tuple[str, Template | None]:
    """The template and its name. A base model has none, and can still continue raw text."""
    if found := None if choice in BUILT_IN else _jinja_source(folder, choice):
        from beamchat.chat.prompt.jinja import JinjaTemplate  # importing Jinja takes 50 ms

        name, source = found
        return name, JinjaTemplate(source, name, tokenizer, variables)
    if choice is None and all(marker in tokenizer.markers for marker in CHATML_MARKERS):
        choice = ChatML.name
    if variables:
        raise UsageError("--template-var needs a Jinja chat template, and none is in use.")
    return (choice, BUILT_IN[choice](tokenizer)) if choice else (NO_TEMPLATE, None)


def _jinja_source(folder: Path | None, choice: str | None) -> tuple[str, str] | None:
    listed = _listed_templates(folder) if folder else {}
    if choice is None:
        if folder and (file := folder / "chat_template.jinja").exists():
            return file.name, _read(file)
        if listed and "default" not in listed:
            raise ModelError(
                f"The model has no default chat template. Give --chat-template one of "
                f"{', '.join(listed)}."
            )
        return ("tokenizer_config.json", listed["default"]) if listed else None
    if choice in listed:
        return choice, listed[choice]
    with suppress(OSError, RuntimeError):  # too long for a file's name, or ~nobody
        if (file := user_path(choice)).exists():
            return choice, _read(file)
    names = ", ".join([*BUILT_IN, *listed])
    raise UsageError(f"There is no chat template {choice[:200]!r}. Give {names} or a Jinja file.")


def _listed_templates(folder: Path) -> dict[str, str]:
    """The templates in tokenizer_config.json, by name."""
    file = folder / "tokenizer_config.json"
    entry = read_model_json(file).get("chat_template") or {}
    try:
        if isinstance(entry, list):
            entry = {item["name"]: item["template"] for item in entry}
        templates = {"default": entry} if isinstance(entry, str) else dict(entry)
        longest = max((len(name + source) for name, source in templates.items()), default=0)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"The chat_template in {file} is neither text nor a named list."
        ) from error
    if longest > MAX_TEMPLATE_LENGTH:
        raise ModelError(f"The chat_template in {file} is over {MAX_TEMPLATE_LENGTH:,} characters.")
    return templates


def _read(file: Path) -> str:
    if not (source := read_text(file)).strip():
        raise InputError(f"The chat template {file} is empty.")
    if len(source) > MAX_TEMPLATE_LENGTH:
        raise InputError(f"The chat template {file} is over {MAX_TEMPLATE_LENGTH:,} characters.")
    return source
