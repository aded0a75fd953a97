"""A small HTTP server on loopback, on which a test can stage a registry's faults."""

import http.server
import json
import re
import threading
import time
import urllib.parse
from dataclasses import dataclass, field
from email.message import Message

HANG_UP = None


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    time: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return urllib.parse.urlsplit(self.target).path

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    def matches(self, pattern):
        return re.search(pattern, f"{self.method} {self.path}")


class Stage:
    """`answer` takes a Request and returns (status, body, headers), or HANG_UP. A body that is not bytes is JSON."""

    def __init__(self, answer):
        self.answer, self.requests, self.faults = answer, [], []
        stage = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.close_connection = True  # so that a hang-up is not taken for a stale connection and resent
                if reply := stage.dispatch(Request(self.command, self.path, self.headers, body)):
                    self.reply(*reply)

            def reply(self, status, body, headers):
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content), "Connection": "close"}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content)

            def log_message(self, *_):
                pass

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def dispatch(self, request):
        self.requests.append(request)
        for fault in self.faults:
            if request.matches(fault[0]):
                self.faults.remove(fault)
                return fault[1](request)
        return self.answer(request)

    def once(self, pattern, answer):
        """Has `answer` take the next request whose "METHOD /path" matches."""
        self.faults.append((pattern, answer))

    def cut(self, pattern, *, takes_effect, then=lambda: None):
        """Leaves the next such request unanswered, and calls `then` before hanging up."""

        def answer(request):
            if takes_effect:
                self.answer(request)
            then()
            return HANG_UP

        self.once(pattern, answer)

    def kill_and_restart(self, daemon, pattern, *, takes_effect):
        """Returns a function that waits until such a request has killed the daemon, and starts it again."""
        killed = threading.Event()
        self.cut(pattern, takes_effect=takes_effect, then=lambda: (daemon.kill(), killed.set()))

        def restart():
            assert killed.wait(100)
            daemon.start()

        return restart

    def seen(self, pattern):
        return [request for request in self.requests if request.matches(pattern)]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
