"""Tools, and fake models that call them through a real tokenizer and template."""

import json
from dataclasses import replace

import numpy as np

from beamchat.chat.engine.request import Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.search import start_search
from beamchat.chat.tools.offer import TOOL_FIELDS, read_tools
from support.toy import Noise, drive, rescore


def tool(name, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": [*required]}
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "get.weather",
        ["city", "days"],
        city={"type": "string"},
        days={"type": "integer", "minimum": 1, "maximum": 99},
        unit={"enum": ["C", "F"]},
        day={"type": "string", "format": "date"},
        hourly={"type": "boolean"},
        near={"type": "array", "items": {"type": "number"}, "maxItems": 2},
        note={"anyOf": [{"type": "string"}, {"type": "null"}]},
    ),
    tool("get", ["a", "b"], a={"type": "integer"}, b={"type": "string"}),
    tool("now"),
]
CALLS = [
    (
        "get.weather",
        {
            **{"days": 20, "hourly": True, "city": 'São "Paulo"\n<b>\\n</b>.', "unit": "F"},
            **{"near": [1.5, -2], "day": "2024-02-29", "note": None},
        },
    ),
    ("get", {"b": "12", "a": 1}),
    ("now", {}),
]
ASKED = [{"role": "user", "content": "hello"}]


def calling(calls, content=""):
    functions = ({"name": name, "arguments": arguments} for name, arguments in calls)
    made = [
        {"id": f"call0000{n}", "type": "function", "function": f}
        for n, f in enumerate(functions, 1)
    ]
    return {"role": "assistant", "content": content, "tool_calls": made}


def made(answer):
    return [(call.function.name, json.loads(call.function.arguments)) for call in answer.tool_calls]


def spelled(tokenizer, ids):
    pieces = (tokenizer.token_bytes[id] or tokenizer.piece(id).encode() for id in ids)
    return b"".join(pieces).decode()


class Meaning:
    """A model that means to write these tokens. Put off them, it closes whatever is open."""

    def __init__(self, prompter, ids):
        self.ids, self.ends = tuple(ids), sorted(prompter.end_ids)
        self.otherwise = np.zeros(prompter.tokenizer.size, np.float32)
        for token, text in enumerate(prompter.tokenizer.token_bytes):
            self.otherwise[token] = {b'"': 5, b"}": 4, b"\n": 3, b"<": 4, b"/": 4}.get(text, 0)
        self.otherwise[self.ends[0]] = 6

    def __call__(self, answer):
        logits = self.otherwise.copy()
        if self.ids and self.ids[: len(answer)] == tuple(answer):
            logits[[*self.ids, self.ends[0]][len(answer)]] = 40
        return logits


class Babbling(Noise):
    """Random, but fond enough of what ends a value to finish now and then."""

    def __init__(self, prompter, seed, meant=()):
        super().__init__(prompter.tokenizer, seed)
        self.meaning = Meaning(prompter, meant)

    def __call__(self, answer):
        generator = np.random.default_rng([self.seed, *answer])
        text = b"".join(self.tokenizer.token_bytes[token] for token in answer[-15:])
        logits = 1.2 * generator.standard_normal(self.tokenizer.size) + self.meaning(answer)
        end = b"\n</parameter>\n<"
        for size in range(1, len(end)):  # a tag that it has begun, it finishes
            if text.endswith(end[:size]):
                logits[self.tokenizer.token_bytes.index(end[size : size + 1])] += 9 + size
        return logits


def answer_with(prompter, model, messages=ASKED, tools=TOOLS, **options):
    """Run a request's search on a fake model, and check what holds for every one."""
    offer = read_tools(tools, *(options.pop(name, None) for name in TOOL_FIELDS[1:]))
    request = Request(messages, SearchOptions.of({"beams": 2} | options), tools=offer)
    task = Tasks(prompter, None).task(replace(request, allow_unfinished=True))
    run = drive(start_search(task), model)
    best = run.answers[0]
    assert "".join(run.pieces) == best.text
    assert abs(best.logprob - rescore(model, best.token_ids)) < 1e-2
    assert all(
        [*row] == a.token_ids[: len(row)] for a, row in zip(run.answers, run.rows, strict=False)
    )
    return run
