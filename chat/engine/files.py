"""Puts files into a request: whole if they fit the model's context, and else as passages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from beamchat.chat.engine.request import BLANK, Request, answer_room
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.passages.citing import Evidence
from beamchat.chat.passages.lessons import with_lessons
from beamchat.chat.passages.library import Findings, Library
from beamchat.chat.prompt.attachments import Attachment, after_files
from beamchat.chat.prompt.limits import MAX_PROMPT_BYTES
from beamchat.chat.prompt.messages import Message, PromptTooLong, last_from_user

_COUNTED_CHARS = 200_000  # a longer text's tokens are estimated from so much of it
_ROUGHLY = 1.25  # a count of tokens in pieces may be so much too high
_LESSON_ROOM = 1024  # tokens beside the files', which hold the lessons and a question with ease

WithExamples = Callable[[Request], Request]


class WithFiles:
    """Gives requests a library's files, and then their examples."""

    def __init__(self, library: Library, tasks: Tasks, with_examples: WithExamples) -> None:
        self._library, self._tasks, self._with_examples = library, tasks, with_examples
        self.whole = whole_files(library, tasks)

    def __call__(self, request: Request) -> Request:
        messages, last = _messages(request)
        question = messages[last]["content"]
        if self.whole is not None:
            made = self._shown(request, Evidence(question, files=tuple(self.whole)))
            try:
                check_room(self._tasks, made, self.whole)
                return made
            except PromptTooLong:
                if self._library.options.passages == "off" or not question.strip():
                    raise
        earlier = [each["content"] for each in messages[:last] if each["role"] != "system"]
        passages, declined = findings(self._library, question, earlier)
        declined = None if request.tools else declined  # a tool may know what the files don't
        made = self._shown(replace(request, declined=declined), Evidence(question, (), passages))
        check_room(self._tasks, made, passages, "Or lower --passages.")
        return made

    def _shown(self, request: Request, evidence: Evidence) -> Request:
        files, (messages, last) = (*evidence.files, *evidence.passages), _messages(request)
        messages[last] = {"role": "user", "content": after_files(files, evidence.question)}
        quotable = (*(file.text for file in files), *request.quotable)
        blanked = request.blanked or f"{BLANK}\n\n{evidence.question}".rstrip()
        shown = replace(
            request, prompt=messages, quotable=quotable, blanked=blanked, evidence=evidence
        )
        return taught(shown, self._with_examples, self._tasks)


def whole_files(library: Library, tasks: Tasks) -> list[Attachment] | None:
    """None if they are to be searched. Whether a prompt with them just fits is left open."""
    if library.options.always:
        return None
    # Whoever sets a budget for a file has asked for its middle to be forgotten.
    insists = library.options.passages == "off" or (tasks.context is None and library.all_named)
    most = None if insists else _ROUGHLY * (tasks.context or 0)

    def may_fit(texts: Iterable[str]) -> bool:
        size = tokens = 0
        for text in texts:
            size, tokens = size + len(text), tokens + (token_count(tasks, text) if most else 0)
            if size > MAX_PROMPT_BYTES or (most is not None and tokens >= most):
                return False
        return True

    if (files := library.whole(may_fit)) is None and library.options.passages == "off":
        raise PromptTooLong(
            f"The files have more text than a prompt's limit of {MAX_PROMPT_BYTES >> 20} MB. "
            "Give a part of them, or drop --passages off."
        )
    return files


def findings(library: Library, question: str, earlier: Sequence[str]) -> Findings:
    if not question.strip():
        raise UsageError("These files are too long to show whole, so ask a question about them.")
    return library.search(question, earlier)


def taught(request: Request, with_examples: WithExamples, tasks: Tasks) -> Request:
    """With the user's examples or else, for a quote from files, the built-in ones."""
    shown, options, evidence = with_examples(request), request.options, request.evidence
    if shown.prompt != request.prompt or not (evidence and options.quote) or request.declined:
        return shown
    if not evidence.passages and (options.preset or options.min_quote_probability):
        return shown  # these were chosen for the prompt as it stands
    size = sum(token_count(tasks, each.text) for each in (*evidence.files, *evidence.passages))
    if tasks.context and size + _LESSON_ROOM > tasks.context:
        return shown
    assert isinstance(request.prompt, list)
    return replace(request, prompt=with_lessons(request.prompt), text_cost=evidence.echo_cost)


def check_room(
    tasks: Tasks, request: Request, files: Sequence[Attachment], remedy: str = ""
) -> None:
    """Refuse a request, which holds `files`, if they leave no room for an answer."""
    if not files or tasks.context is None:
        return
    answer = answer_room(request.options)
    try:
        prompt = len(tasks.prompt_ids(request))
    except PromptTooLong:  # far too long to be worth counting
        prompt = None
    if prompt is not None and prompt + answer <= tasks.context:
        return
    sizes = [token_count(tasks, file.text) for file in files]
    if prompt is None and sum(sizes) <= tasks.context:
        return  # the rest of the prompt is to blame, as the engine will say
    excess = (prompt or sum(sizes)) + answer - tasks.context
    about = "" if prompt else "about "
    listed = ", ".join(f"{f.name} has {about}{n:,}" for f, n in zip(files, sizes, strict=True))
    raise PromptTooLong(
        f"The prompt is {about}{excess:,} tokens too long: {listed} tokens, and the model's "
        f"context holds {tasks.context:,}, with the message and {answer} for the answer.\n"
        "Give less text, use a model with a longer context, ask a question under --passages auto, "
        "or let --kv-budget forget the middle." + (remedy and f" {remedy}")
    )


def token_count(tasks: Tasks, text: str) -> int:
    counted = text[:_COUNTED_CHARS]
    return round(len(tasks.prompter.tokenizer.encode(counted)) * len(text) / max(len(counted), 1))


def _messages(request: Request) -> tuple[list[Message], int]:
    """A copy, and the place of the user's last."""
    if not isinstance(request.prompt, list):
        raise UsageError("--file goes with a message, so not with raw text or token ids.")
    if (last := last_from_user(request.prompt)) is None:
        raise UsageError("--file goes with a message from the user, and there is none.")
    return list(request.prompt), last
