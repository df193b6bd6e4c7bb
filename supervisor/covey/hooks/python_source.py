"""Which events a hook written in Python handles. Its component exports all nine, whatever `hook.py` defines."""

import ast
import difflib
import symtable
from functools import lru_cache
from importlib.util import decode_source

from covey.capsule.source import Source
from covey.errors import CoveyError
from covey_workers.hook.contract import FUNCTIONS

BAD_HOOK = "E-RUN-071"

_EVENTS = {function.replace("-", "_"): function for function in FUNCTIONS}
_NEAR_MISS = 0.85


@lru_cache(maxsize=256)
def defined_functions(source: Source) -> frozenset[str]:
    """Refuses a misspelt handler, as a policy that is never asked would let everything through."""
    text = decode_source(source.read()[source.entry])
    try:
        table = symtable.symtable(text, source.entry, "exec")
    except SyntaxError:
        return frozenset(FUNCTIONS)  # it was built, so this is syntax from a newer Python than ours
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(ast.parse(text))):
        return frozenset(FUNCTIONS)
    symbols = [symbol for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()]
    for name in (symbol.get_name() for symbol in symbols if symbol.is_namespace()):
        near = difflib.get_close_matches(name, _EVENTS, 1, _NEAR_MISS)
        if name.startswith("on") and near and near[0] not in table.get_identifiers():
            raise CoveyError(
                BAD_HOOK, f"{source.path}: `{name}` is not an event", f"did you mean `{near[0]}`?"
            )
    return frozenset(_EVENTS[symbol.get_name()] for symbol in symbols if symbol.get_name() in _EVENTS)
