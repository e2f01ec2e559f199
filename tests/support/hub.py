"""A stand-in for the model hub, on this machine's loopback."""

import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    """Serves `files` as the model owner/tiny."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = files
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.token = None  # if set, the model is gated
        self.busy = set()  # verbs, or "list", whose next request gets a 429
        self.cut_off = None  # a file whose download breaks halfway

    @property
    def downloaded(self):
        return {
            path.split("/")[-1]
            for verb, path in self.requests
            if verb == "GET" and "/resolve/" in path
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.split("?")[0]
        peek = self.headers.get("Range", "").startswith("bytes=0-")  # answered whole all the same
        hub.requests.append(("PEEK" if peek else self.command, path))
        name = unquote(path).split("/", 5)[-1]  # /owner/tiny/resolve/REVISION/name
        kind = "list" if path.startswith("/api/") else self.command
        if kind in hub.busy:
            hub.busy.remove(kind)
            self.reply(429, {"Retry-After": 0})
        elif "/owner/tiny/" not in path + "/":
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("/api/"):
            listing = {"id": "owner/tiny", "siblings": [{"rfilename": n} for n in hub.files]}
            self.reply(200, {}, json.dumps(listing).encode())
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif name not in hub.files:
            self.reply(404, {"X-Error-Code": "EntryNotFound"})
        else:
            content = hub.files[name]
            etag = hashlib.sha256(content).hexdigest()
            self.reply(200, {"ETag": f'"{etag}"'}, content, whole=name != hub.cut_off)

    do_HEAD = do_GET

    def reply(self, status, headers, content=b"", whole=True):
        if not whole and self.command == "GET":
            content = content[: len(content) // 2]
        self.send_response(status)
        for name, value in {
            "X-Repo-Commit": COMMIT,
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with Hub({file.name: file.read_bytes() for file in folder.iterdir()}) as hub:
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()
