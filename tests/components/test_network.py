"""Every request here is aimed at a loopback server that the test starts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from covey_workers.component import http
from covey_workers.component.contract import Network

pytestmark = pytest.mark.timeout(600)

DENIED = "it is not in capabilities.network.allow"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.path, self.headers, body))
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("location", self.server.elsewhere)
        self.end_headers()
        self.wfile.write(body or b"hello")

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def servers():
    pair = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in pair:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        server.url, server.elsewhere = f"http://{server.host}", f"http://127.0.0.1:{pair[1].server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield pair
    for server in pair:
        server.shutdown()
        server.server_close()


def allowing(*hosts):
    return {"network": {"allow": list(hosts)}}


def test_with_no_grant_there_is_no_network(probe, servers):
    assert DENIED in probe(("get", servers[0].url)).steps[0].error
    assert servers[0].seen == []


def test_only_the_listed_host_port_and_scheme_are_reached(probe, servers):
    listed, other = servers
    urls = [f"{listed.url}/a?b=c", other.url, f"https://{listed.host}", f"http://{listed.host}@{other.host}"]
    allowed, *refused = probe(*(("get", url) for url in urls), capabilities=allowing(listed.url)).steps
    assert json.loads(allowed.output) == [200, "hello"]
    assert [step.status for step in refused] == ["failed"] * 3
    assert ([path for path, _, _ in listed.seen], other.seen) == (["/a?b=c"], [])


def test_a_redirect_is_handed_back(probe, servers):
    step = probe(("get", f"{servers[0].url}/moved"), capabilities=allowing(servers[0].host)).steps[0]
    assert (json.loads(step.output)[0], servers[1].seen) == (302, [])


def test_an_entry_narrows_the_capsules_hosts_and_cannot_widen_them(probe, servers):
    def reached(capsule, entry):
        calls = [("get", server.url) for server in servers]
        report = probe(*calls, capabilities=allowing(*capsule), entry={"capabilities": allowing(*entry)})
        return [step.status == "success" for step in report.steps]

    first, second = (server.host for server in servers)
    assert reached([first, second], [second]) == [False, True]
    assert reached([first], [first, second]) == [True, False]
    assert reached([first, second], []) == [False, False]


def test_a_guest_has_no_raw_socket_even_to_a_listed_host(probe, servers):
    step = probe(("connect", str(servers[0].server_port)), capabilities=allowing(servers[0].host)).steps[0]
    assert step.error.startswith("PermissionError")


def test_a_named_host_gets_its_own_host_header_and_the_whole_body(probe, servers):
    name = f"localhost:{servers[0].server_port}"
    assert probe(("post", f"http://{name}/up"), capabilities=allowing(name)).steps[0].output == "é" * 50_000
    ((path, headers, _),) = servers[0].seen
    assert (path, headers.get_all("host"), headers["x-probe"]) == ("/up", [name], "1")


def test_the_gateway_adds_a_key_that_the_guest_never_had(probe, project, servers):
    auth = {"header": "Authorization", "value": "Bearer {key}"}
    project(
        {"probe/murmur.yaml": {"name": "probe", "version": "1", "runtime": "tool", "upstream_auth": auth}}
    )
    gateway = {"endpoint": f"{servers[0].url}/v1", "api_key": "dummy"}
    through, direct = probe(
        ("get", "http://127.0.0.1:9/v1/x?y=1"), ("get", servers[0].url), entry={"gateway": gateway}
    ).steps
    assert (json.loads(through.output), DENIED in direct.error) == ([200, "hello"], True)
    assert [(path, headers["authorization"]) for path, headers, _ in servers[0].seen] == [
        ("/v1/x?y=1", "Bearer dummy")
    ]


def test_a_listed_name_that_resolves_to_this_machine_is_refused(monkeypatch):
    monkeypatch.setattr(http, "resolve", lambda host, port: ["127.0.0.1"])
    gate = http.HttpGate(Network("", ("api.example",)), load=lambda path: None)
    with pytest.raises(http.RequestRefusedError, match="destination-IP-prohibited"):
        gate._check_addresses(None, "https", "api.example")
