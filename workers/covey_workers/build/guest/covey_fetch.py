"""HTTP for Python guests, which have no sockets."""

import json as jsonlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from componentize_py_types import Err
from wit_world.imports import outgoing_handler, streams, types

_WRITE_BYTES = 4096
"""The most that one blocking write takes."""
_READ_BYTES = 1 << 16


class FetchError(OSError):
    """There was no whole response."""


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return jsonlib.loads(self.body)


def fetch(
    url: str,
    *,
    method: str | None = None,
    headers: Mapping[str, str] | None = None,
    body: bytes | str | None = None,
    json: Any = None,
) -> Response:
    """A GET or, with a `body` or `json`, a POST. Any status is returned, and no redirect is followed."""
    fields = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body, fields = jsonlib.dumps(json), {"content-type": "application/json", **fields}
    content = body.encode() if isinstance(body, str) else body
    if content is not None:
        fields["content-length"] = str(len(content))
    try:
        request = _request(url, method or ("GET" if content is None else "POST"), fields)
        outgoing = request.body()
        future = outgoing_handler.handle(request, None)
        _send(outgoing, content or b"")
        return _receive(future)
    except Err as error:
        raise FetchError(f"{url}: {_reason(error.value)}") from None


def _request(url: str, method: str, fields: dict[str, str]) -> Any:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise FetchError(f"{url}: the URL must start with http:// or https://")
    request = types.OutgoingRequest(
        types.Fields.from_list([(name, text.encode()) for name, text in fields.items()])
    )
    request.set_method(types.Method_Other(method.upper()))
    request.set_scheme(types.Scheme_Https() if parts.scheme == "https" else types.Scheme_Http())
    request.set_authority(parts.netloc)
    target = (parts.path or "/") + (parts.query and f"?{parts.query}")
    request.set_path_with_query(quote(target, safe="!$%&'()*+,/:;=?@[]"))
    return request


def _send(outgoing: Any, content: bytes) -> None:
    try:
        with outgoing.write() as stream:
            for start in range(0, len(content), _WRITE_BYTES):
                stream.blocking_write_and_flush(content[start : start + _WRITE_BYTES])
        types.OutgoingBody.finish(outgoing, None)
    except Err:
        pass  # the connection has ended, and the response says why


def _receive(future: Any) -> Response:
    with future:
        with future.subscribe() as ready:
            ready.block()
        outcome = future.get().value
    if isinstance(outcome, Err):
        raise outcome
    with outcome.value as response:
        with response.headers() as fields:
            headers = {name: value.decode("latin-1") for name, value in fields.entries()}
        with response.consume() as body, body.stream() as stream:
            return Response(response.status(), headers, _read(stream))


def _read(stream: Any) -> bytes:
    chunks = []
    try:
        while True:
            chunks.append(stream.blocking_read(_READ_BYTES))
    except Err as error:
        if not isinstance(error.value, streams.StreamError_Closed):
            raise
    return b"".join(chunks)


def _reason(code: Any) -> str:
    if isinstance(code, types.ErrorCode_HttpRequestDenied):
        return "it is not in capabilities.network.allow"
    if isinstance(code, streams.StreamError_LastOperationFailed):
        return code.value.to_debug_string()
    return (
        "the URL or method is not valid" if code is None else repr(code).partition("_")[2].removesuffix("()")
    )
