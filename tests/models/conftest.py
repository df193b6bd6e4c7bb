import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = b""
        if self.headers["transfer-encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        body += self.rfile.read(int(self.headers["content-length"] or 0))
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, headers, content = self.server.answer(request)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-length": len(content), "connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_CONNECT = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """`server(answer)`, where `answer(request)` gives (status, headers, body). It has `url` and `requests`."""
    started = []

    def start(answer, tls=None):
        made = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            made.socket = tls.wrap_socket(made.socket, server_side=True)
        made.answer, made.requests = answer, []
        made.url = f"{'https' if tls else 'http'}://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        started.append(made)
        return made

    yield start
    for made in started:
        made.shutdown()
        made.server_close()
