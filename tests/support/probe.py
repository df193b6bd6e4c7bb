"""The files of the one Python tool that the tests build."""

from pathlib import Path

FILES = {
    "tool.py": (Path(__file__).parents[1] / "components/probe.py").read_text(),
    "deps/vendored/__init__.py": "def shout(text):\n    return text.upper()\n",
    ".env": "KEY=private\n",
}


def files(folder):
    return {f"{folder}/{name}": text for name, text in FILES.items()}
