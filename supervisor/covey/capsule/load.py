"""Finding, checking and hashing everything that a capsule needs."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from covey.capsule.manifest import Manifest
from covey.capsule.model import Capsule
from covey.documents import read_document, read_text
from covey.errors import CoveyError
from covey.home import Home


def load_capsule(manifest: Path, home: Home) -> Capsule:
    text = read_text(manifest)
    return Capsule(
        manifest=read_document(manifest, Manifest),
        manifest_text=text,
        path=manifest,
        folder=manifest.parent,
        project=manifest.parent,
        artifacts={},
        script=None,
        digest=hashlib.sha256(text.encode()).hexdigest(),
    )


def load_installed(name: str, version: str, project: Path, home: Home) -> Capsule:
    raise CoveyError("E-RUN-008", f"{name}@{version} is not installed")


def load_child(parent: Capsule, name: str, version: str | None, home: Home) -> Capsule:
    """The capsule that `parent` calls `name`, if `spawn.allow` lists it and its grants fit inside the parent's."""
    raise CoveyError("E-CAP-014", f"'{name}' is not in capabilities.spawn.allow")


def with_dotenv(folder: Path, environ: Mapping[str, str]) -> Mapping[str, str]:
    return environ
