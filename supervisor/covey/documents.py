"""Reading the files that people write: manifests, plans, locks and settings."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from covey.errors import CoveyError

T = TypeVar("T")

MAX_DOCUMENT_BYTES = 4 << 20
MAX_PAYLOAD_BYTES = 500 << 20


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise CoveyError("E-IO-001", f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise CoveyError("E-IO-003", f"{path} is over the limit of {limit} bytes")
    return data


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    return read_bytes(path, limit).decode("utf-8-sig")


def parse_document(text: str, name: str) -> Any:
    """Plain data from JSON, TOML or YAML 1.2, by the extension of `name`."""
    if name.endswith(".json"):
        return msgspec.json.decode(text)
    if name.endswith(".toml"):
        return tomllib.loads(text)
    from ruamel.yaml import YAML

    return YAML(typ="safe", pure=True).load(text)


def read_document(path: Path, kind: type[T]) -> T:
    return msgspec.convert(parse_document(read_text(path), str(path)), kind)
