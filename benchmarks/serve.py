"""What the server costs beside the Python API, and how it stands up to greedy and bad clients."""

import argparse
import itertools
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import beamchat
from benchmarks.processes import BEAMCHAT
from benchmarks.record import Failure, Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.runners.child import memory_mb

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
CLIENTS, ROWS, TOKENS, ROUNDS = 16, 32, 32, 3
PAIRS, SHORT_TOKENS = 60, 4
HUNG_S = 300
TURNS = 5
LONG = "a prompt of 7,000 tokens"
ENDLESS = {"max_tokens": 2000, "min_new_tokens": 2000}
# A request that would take all it can get: its prompts' lengths, and its other fields.
GREEDY = {
    LONG: ([7000], {"max_tokens": 1}),
    "12 prompts of 2,000 tokens": ([2000] * 12, ENDLESS),
    "12 long answers, of 5 beams each": ([20] * 12, ENDLESS),
    "2 long answers, of 32 beams each": ([20] * 2, ENDLESS | {"beams": 32}),
}
TOPICS = ("the sea", "a city at night", "bread", "an old friend", "winter", "trains", "chess")
# A kind of request: what it adds to the body, and its status. A dropped one waits for none.
GOOD = {
    "whole": ({}, 200),
    "streamed": ({"stream": True, "stream_options": {"include_usage": True}}, 200),
    "sampled": ({"temperature": 0.8, "top_p": 0.9, "n": 2, "logprobs": True}, 200),
    "JSON": ({"response_format": {"type": "json_object"}}, 200),
}
BAD = {
    "malformed: cut short": ({}, 400),
    "malformed: an option": ({"beams": [2]}, 400),
    "malformed: a schema": ({"json_schema": {"type": "nonsense"}}, 400),
    "oversized: the body": ({"user": "x" * (5 << 20)}, 413),
    "oversized: the prompt": ({"system": "word " * 40_000}, 400),
    "oversized: the search": ({"beams": 200}, 400),
    "dropped: in the body": ({}, None),
    "dropped: waiting": (ENDLESS, None),
    "dropped: in the stream": (ENDLESS | {"stream": True}, None),
}


def parse() -> argparse.Namespace:
    parser = parser_for("serve", __doc__)
    add, parts = parser.add_argument, ["clients", "overhead", "fairness", "soak"]
    add("--parts", nargs="*", choices=parts, default=parts, help="none: only rebuild the tables")
    add("--model", default="360m", help="anything that beamchat's -m takes")
    add("--requests", type=int, default=2_000, help="in the soak")
    return parser.parse_args()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=HUNG_S))

    def answer(self, messages: list[Row], tokens: int, **fields: object) -> str:
        with self.connect() as connection:
            body = {"messages": messages, "max_tokens": tokens, **fields}
            connection.request("POST", CHAT, json.dumps(body))
            return json.load(connection.getresponse())["choices"][0]["message"]["content"]

    def requests_under_way(self) -> int:
        with self.connect() as connection:
            connection.request("GET", "/health")
            return json.load(connection.getresponse())["requests"]


@contextmanager
def serving(flags: argparse.Namespace) -> Iterator[Server]:
    """A new server that has answered once. It has to stop cleanly, and log no error."""
    command = [BEAMCHAT, "serve", "--port", "0", "-m", flags.model, "--threads", f"{flags.threads}"]
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stderr=file) as process:
        log = Path(file.name)
        try:
            while not (port := re.search(r":(\d+)/v1$", log.read_text(), re.MULTILINE)):
                if process.poll() is not None:
                    raise Failure(log.read_text())
                time.sleep(0.1)
            server = Server(process, int(port[1]))
            server.answer(chat(-1), SHORT_TOKENS)
            yield server
            process.terminate()
            if process.wait(HUNG_S) or re.search("Error|Traceback", log.read_text()):
                raise Failure(re.sub(r"(?m)^/v1/.*\n", "", log.read_text()))
        finally:
            process.kill()


def loaded(flags: argparse.Namespace) -> beamchat.Chatbot:
    bot = beamchat.Chatbot.load(flags.model, threads=flags.threads)
    bot.generate(chat(-1), max_new_tokens=SHORT_TOKENS)
    return bot


def chat(number: int) -> list[Row]:
    return [{"role": "user", "content": f"{number}. Describe {TOPICS[number % len(TOPICS)]}."}]


def clients(flags: argparse.Namespace) -> Row:
    """The two take turns, each newly loaded, so that neither has read the rows before."""
    rows, alone = [*map(chat, range(ROWS))], loaded(flags)
    solo = [alone.generate(row, max_new_tokens=TOKENS).text for row in rows]
    batch_s, served_s, differing = [], [], 0
    for _ in range(ROUNDS):
        bot, start = loaded(flags), time.perf_counter()
        list(bot.batch(rows, max_new_tokens=TOKENS))
        batch_s.append(time.perf_counter() - start)
        with serving(flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
            start = time.perf_counter()
            served = list(pool.map(partial(server.answer, tokens=TOKENS), rows))
            served_s.append(time.perf_counter() - start)
        differing += sum(a != b for a, b in zip(solo, served, strict=True))
    return {"batch": ROWS / min(batch_s), "served": ROWS / min(served_s), "differing": differing}


def overhead(flags: argparse.Namespace) -> Row:
    """Each prompt goes to both, one right after the other, so that the machine's drift cancels."""
    bot, direct, served = loaded(flags), [], []
    with serving(flags) as server:
        turns = [
            (direct, partial(bot.generate, max_new_tokens=SHORT_TOKENS)),
            (served, partial(server.answer, tokens=SHORT_TOKENS)),
        ]
        for number in range(PAIRS):
            turns.reverse()
            for times, answer in turns:
                start = time.perf_counter()
                answer(chat(number))
                times.append(1000 * (time.perf_counter() - start))
    extra = [b - a for a, b in zip(direct, served, strict=True)]
    return {"generate_ms": statistics.median(direct), "extra_ms": statistics.median(extra)}


def fairness(flags: argparse.Namespace) -> Row:
    """In each turn the short request arrives later: a prompt's last tokens cost the most."""
    draw, numbers = random.Random(0), itertools.count()
    seconds: dict[str, list[float]] = {name: [] for name in ("alone", *GREEDY)}

    def short() -> float:
        start = time.perf_counter()
        server.answer(chat(next(numbers)), TOKENS, min_new_tokens=TOKENS)
        return time.perf_counter() - start

    def send(connection: HTTPConnection, name: str) -> None:
        lengths, fields = GREEDY[name]
        prompts = [draw.choices(range(100, 10_000), k=length) for length in lengths]
        connection.request("POST", TEXT, json.dumps({"prompt": prompts, **fields}))

    with serving(flags) as server:
        with server.connect() as connection:
            start = time.perf_counter()
            send(connection, LONG)
            connection.getresponse().read()
            long_s = time.perf_counter() - start
        for turn in range(TURNS):
            seconds["alone"].append(short())
            for name, (lengths, _) in GREEDY.items():
                with server.connect() as connection:
                    send(connection, name)
                    time.sleep((turn + 0.5) / (TURNS + 0.5) * (long_s if lengths[0] > 20 else 5))
                    seconds[name].append(short())
                    if not server.requests_under_way():
                        raise Failure(f"The request with {name} ended before the short one.")
                server.answer(chat(-1), 1)  # by its end, the other has been dropped
    return {"seconds": seconds, "long_s": long_s}


def attempt(server: Server, number: int) -> str:
    """One request of the soak, and how it ended."""
    kind = random.Random(number).choice([*(GOOD if number % 3 else BAD)])
    fields, expected = (GOOD | BAD)[kind]
    body = json.dumps({"messages": chat(number), "max_tokens": SHORT_TOKENS, **fields}).encode()
    half = body[: len(body) // 2]
    try:
        with server.connect() as connection:
            if kind == "dropped: in the body":
                connection.request("POST", CHAT, half, {"Content-Length": f"{len(body)}"})
                return "as expected"
            connection.request("POST", CHAT, half if kind == "malformed: cut short" else body)
            if kind == "dropped: waiting":
                time.sleep(random.Random(number).random())
                return "as expected"
            with connection.getresponse() as response:
                if kind == "dropped: in the stream":
                    has_text = any(re.search(rb'"content":"[^"]', line) for line in response)
                    return "as expected" if has_text else f"{kind}: no text"
                failed = b'{"error":' in response.read()  # a stream's failure has the status 200
    except TimeoutError:
        return "hung"
    except (OSError, HTTPException) as error:
        return f"{kind}: {type(error).__name__}"
    is_right = (response.status, failed) == (expected, expected != 200)
    return "as expected" if is_right else f"{kind}: {response.status}"


def soak(flags: argparse.Namespace) -> Row:
    endings, memory, health_ms = Counter[str](), [], []
    with serving(flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for ending in pool.map(partial(attempt, server), range(flags.requests)):
            endings[ending] += 1
            memory.append(memory_mb("VmRSS", server.process.pid))
            start = time.perf_counter()
            server.requests_under_way()
            health_ms.append(1000 * (time.perf_counter() - start))
        time.sleep(1)  # for the last that were dropped
        left = server.requests_under_way()
    size = len(memory) // 4
    return {
        "endings": endings,
        "left": left,
        "quarters_mb": [statistics.median(memory[n * size :][:size]) for n in range(4)],
        "health_ms": statistics.median(health_ms),
        "slowest_health_ms": max(health_ms),
    }


def measure(record: Record, flags: argparse.Namespace) -> None:
    for part in (clients, overhead, fairness, soak):
        if part.__name__ in flags.parts:
            record.measure(f"{flags.model} {part.__name__}", partial(part, flags))


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    rows: list[tuple[str, object]] = []
    if row := record.figures(f"{flags.model} clients"):
        rates = f"{figure(row['served'])} ÷ {figure(row['batch'])}"
        ratio = f"{rates} = **{row['served'] / row['batch']:.2f}×**"
        rows += [(f"Rows a second: {CLIENTS} clients ÷ `batch`", ratio)]
        rows += [(f"Answers unlike their solo runs, of {ROWS * ROUNDS}", row["differing"])]
    if row := record.figures(f"{flags.model} overhead"):
        extra = f"**{row['extra_ms']:+.1f} ms** on {figure(row['generate_ms'])}"
        rows += [("A short request, beside `Chatbot.generate`", extra)]
    if row := record.figures(f"{flags.model} fairness"):
        alone = statistics.median(row["seconds"]["alone"])
        rows += [(f"{TOKENS} tokens alone; {LONG} alone (s)", f"{alone:.2f}; {row['long_s']:.1f}")]
        for name in GREEDY:
            median, most = (f(row["seconds"][name]) / alone for f in (statistics.median, max))
            rows += [(f"Beside {name} ÷ alone: median, most", f"**{median:.1f}×**, {most:.1f}×")]
    if row := record.figures(f"{flags.model} soak"):
        health = f"{figure(row['health_ms'])}, {figure(row['slowest_health_ms'])}"
        rows += [(f"Soak, {ending}", f"{count:,}") for ending, count in row["endings"].items()]
        rows += [("Requests left under way", row["left"])]
        rows += [("Median memory in each quarter (MB)", ", ".join(map(figure, row["quarters_mb"])))]
        rows += [("`/health` meanwhile: median, slowest (ms)", health)]
    return [table([flags.model, ""], rows)]


if __name__ == "__main__":
    run_benchmark("serve", parse(), measure, sections)
