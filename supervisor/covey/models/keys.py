"""Finding the key that an artifact's `gateway:` names. Keys stay in memory."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from covey.capsule.manifest import Gateway
from covey.capsule.model import Capsule
from covey.capsule.rules import KEY_REFERENCE
from covey.documents import parse_document, read_text
from covey.errors import CoveyError
from covey.home import Home


class Key(NamedTuple):
    value: str
    source: Literal["config", "environment", "manifest", "keyless"]

    def __repr__(self) -> str:
        return f"Key(source={self.source!r})"


KEYLESS = Key("", "keyless")


def key_name(gateway: Gateway | None) -> str | None:
    """The NAME of an `api_key` that is `${NAME}`."""
    found = gateway and gateway.api_key and KEY_REFERENCE.fullmatch(gateway.api_key)
    return found[1] if found else None


def missing_keys(capsule: Capsule, environ: Mapping[str, str], home: Home) -> list[str]:
    """The names of the keys that `capsule` needs and that are set nowhere."""
    names = dict.fromkeys(key_name(entry.gateway) for entry in capsule.manifest.artifacts)
    return [name for name in names if name and _named(name, environ, home) is None]


def find_key(artifact: str, gateway: Gateway, environ: Mapping[str, str], home: Home) -> Key:
    if gateway.api_key is None:
        return KEYLESS
    name = key_name(gateway)
    key = Key(gateway.api_key.strip(), "manifest") if name is None else _named(name, environ, home)
    field = f"gateway.api_key of artifact '{artifact}'"
    if key is None:
        hint = f"export {name}, or put it in the .env beside the manifest, or under credentials: in {_config(home)}"
        raise CoveyError("E-MAN-003", f"{field} is ${{{name}}}, which is not set", hint)
    if not (key.value.isascii() and key.value.isprintable()):
        message = f"{field}, found in the {key.source}, has a line break or another character that no key has"
        raise CoveyError("E-MAN-003", message, "copy the key again")
    return key


def _named(name: str, environ: Mapping[str, str], home: Home) -> Key | None:
    if value := _credentials(_config(home)).get(name, "").strip():
        return Key(value, "config")
    value = environ.get(name, "").strip()
    return Key(value, "environment") if value else None


def _config(home: Home) -> Path:
    return home.murmur / "config.yaml"


def _credentials(path: Path) -> dict[str, str]:
    try:
        stat = path.stat()
    except OSError:
        return {}
    return _read_credentials(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(4)
def _read_credentials(path: Path, version: tuple[int, ...]) -> dict[str, str]:
    """No error quotes the file, as any line of it may hold a key."""
    hint = "it should hold `credentials:` and, under that, lines of the form `NAME: 'key'`"
    text = read_text(path)
    try:
        document = parse_document(text, str(path)) or {}
    except CoveyError:
        raise CoveyError("E-MAN-002", f"{path} is not valid YAML", hint) from None
    credentials = document.get("credentials") or {} if isinstance(document, dict) else None
    if not isinstance(credentials, dict) or not all(
        isinstance(key, str | None) for key in credentials.values()
    ):
        raise CoveyError("E-MAN-003", f"credentials in {path} is not a mapping of names to strings", hint)
    return {name: key or "" for name, key in credentials.items()}
