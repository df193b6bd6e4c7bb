"""A loopback server that answers as GitHub's REST API documents: paged releases, redirected assets, rate limits."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

PAGE = 2


class GitHub:
    """Assets are served from a second origin, which refuses a request that still carries the token."""

    def __init__(self):
        self.repositories = {}
        self.owner_id = 7
        self.token = None
        self.faults = []  # (status, headers), for the next requests to the API
        self.files = {}
        self.cut_downloads = False
        self.requests = []
        self._servers = [self._serve(self._api), self._serve(self._file)]
        self.url, self.files_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def release(self, repository, tag, assets):
        """Newer than those before it."""
        listed = []
        for name, data in assets.items():
            number = len(self.files) + 1
            self.files[f"/{number}"] = data
            listed.append(
                {"id": number, "name": name, "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}
            )
        self.repositories.setdefault(repository, []).insert(
            0, {"tag_name": tag, "draft": False, "assets": listed}
        )

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, answer):
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(self.path)
                status, headers, body = answer(urlsplit(self.path), self.headers)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def _file(self, url, headers):
        if "Authorization" in headers:
            return 400, {}, b"only one auth mechanism allowed"
        data = self.files.get(url.path)
        if data is None:
            return 404, {}, b""
        return 200, {"Content-Length": len(data)}, data[:100] if self.cut_downloads else data

    def _api(self, url, headers):
        if self.faults:
            return *self.faults.pop(0), {"message": "API rate limit exceeded"}
        found = re.fullmatch(r"/repos/([^/]+/[^/]+)(.*)", url.path)
        releases = self.repositories.get(found[1]) if found else None
        if releases is None or (self.token and headers["Authorization"] != f"Bearer {self.token}"):
            return 404, {}, {"message": "Not Found"}
        match found[2].split("/")[1:]:
            case []:
                return 200, {}, {"owner": {"id": self.owner_id}}
            case ["releases"]:
                page = int(parse_qs(url.query).get("page", [1])[0])
                more = {"Link": f'<{self.url}{url.path}?page={page + 1}>; rel="next"'}
                return (
                    200,
                    more if page * PAGE < len(releases) else {},
                    releases[(page - 1) * PAGE : page * PAGE],
                )
            case ["releases", "latest"]:
                return 200, {}, releases[0]
            case ["releases", "tags", tag] if named := [
                one for one in releases if one["tag_name"] == unquote(tag)
            ]:
                return 200, {}, named[0]
            case ["releases", "assets", number] if headers["Accept"] == "application/octet-stream":
                return 302, {"Location": f"{self.files_url}/{number}?signature=x"}, b""
        return 404, {}, {"message": "Not Found"}


@pytest.fixture
def github(monkeypatch):
    server = GitHub()
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GITHUB_TOKEN", raising=False)
    yield server
    server.close()
