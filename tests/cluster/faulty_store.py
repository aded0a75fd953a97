"""Stands between a replica and the S3 server, and spoils chosen calls in the ways that S3 documents."""

import http.client
import http.server
import re
import sys
import threading

ERROR = b'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>%s</Code><Message>try again</Message></Error>'


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body, headers=(), cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refusal := self.server.refusal(self):
            return self.answer(refusal[0], ERROR % refusal[1].encode())
        fault = self.server.take_fault(f"{self.command} {self.path}")
        if callable(fault):
            fault()
            self.close_connection = True
            return None
        if fault == "deny":
            return self.answer(403, ERROR % b"AccessDenied")
        if fault == "slow down":
            return self.answer(503, ERROR % b"SlowDown")
        if fault in ("error in a 200", "nothing in a 200"):
            return self.answer(200, b"  \n" + (ERROR % b"InternalError" if fault == "error in a 200" else b""))
        if fault == "flip a bit":
            body = bytes([body[0] ^ 1]) + body[1:]
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = upstream.getresponse()
        self.answer(response.status, response.read(), response.getheaders(), cut=fault == "cut the answer")
        return upstream.close()

    do_GET = do_PUT = do_POST = do_DELETE = relay


class FaultyStore(http.server.ThreadingHTTPServer):
    """`faults` is a list of (pattern of "METHOD PATH", fault). Each strikes once. A function is called instead.

    `refusal` is asked about each request, and may give the status and the code of an error to answer it with.
    """

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream_port, self.faults = upstream_port, []
        self.refusal = lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a replica may hang up
            super().handle_error(request, client_address)

    def take_fault(self, call):
        for entry in self.faults:
            if re.match(entry[0], call):
                self.faults.remove(entry)
                return entry[1]
        return None
