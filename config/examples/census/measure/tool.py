import ast
from pathlib import Path


def measure(name: str) -> dict[str, str | int]:
    """Count the lines, functions and classes of one Python file in modules/."""
    source = Path("modules", name).read_bytes()
    kinds = [type(node) for node in ast.walk(ast.parse(source))]
    return {
        "name": name,
        "lines": len(source.splitlines()),
        "functions": kinds.count(ast.FunctionDef) + kinds.count(ast.AsyncFunctionDef),
        "classes": kinds.count(ast.ClassDef),
    }
