"""A server on a free loopback port: in this process, where a test can hold its steps, or not."""

import json
import re
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import openai

from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.server.app import make_app
from beamchat.chat.server.exchange import Service
from beamchat.chat.server.http import HttpServer
from beamchat.chat.server.models import Models
from beamchat.chat.server.run import listen
from beamchat.chat.server.settings import ServeSettings
from support.command import BEAMCHAT

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HI = [{"role": "user", "content": "hello"}]
PATIENCE = 30  # seconds after which a test counts as hung


class Address:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/v1"

    def client(self, api_key="none"):
        return openai.OpenAI(base_url=self.url, api_key=api_key, max_retries=0, timeout=PATIENCE)

    def send(self, path, body=None, method=None, **headers):
        """The connection, with the reply still to come."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def ask(self, path, body=None, **headers):
        return reply_on(self.send(path, body, **headers))

    def wait_for_requests(self, count):
        until(lambda: self.ask("/health")[1]["requests"] == count)


def reply_on(connection):
    """The status, and the JSON or a stream's events."""
    with closing(connection):
        response = connection.getresponse()
        data = response.read().decode()
    if response.headers["content-type"] != "text/event-stream":
        return response.status, json.loads(data)
    *events, done, rest = data.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return response.status, [json.loads(event.partition("data: ")[2]) for event in events]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def serving(model, search=None, model_options=None, **settings):
    """The address also has the server's `models`, and the main one's `engine`."""
    settings = ServeSettings(port=0, **settings)
    models = Models(ModelOptions.of({"model": model, **(model_options or {})}), settings)
    server = HttpServer(make_app(Service(models, search or {}, "some/embedder", settings)))
    with listen(settings) as listener:
        address = Address(listener.getsockname()[1])
        address.models, address.engine = models, models.main.engine
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
    assert not thread.is_alive()


@contextmanager
def serve_command(*flags, program=(BEAMCHAT,), **popen):
    """The address also has the server's `process`."""
    command = [*program, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen) as process:
        try:
            ports = (re.search(r":(\d+)/v1$", line) for line in process.stderr)
            address = Address(int(next(filter(None, ports))[1]))
            address.process = process
            yield address
        finally:
            process.kill()
