"""Finding the handlers among the names that a hook's program defines."""

import difflib
import inspect
from typing import Any

_NEAR_MISS = 0.85


def handlers_of(names: dict[str, Any], events: list[str]) -> dict[str, Any]:
    """Refuses a misspelt handler, as a policy that is never asked would let everything through."""
    handlers = {name: names[name] for name in events if name in names}
    for name, value in names.items():
        near = difflib.get_close_matches(name, events, 1, _NEAR_MISS)
        if name.startswith("on") and callable(value) and near and near[0] not in handlers:
            raise TypeError(f"`{name}` is not an event; did you mean `{near[0]}`?")
    if not handlers:
        raise TypeError(f"it handles no event; define one of {', '.join(events)}")
    for name, handler in handlers.items():
        if inspect.iscoroutinefunction(handler):
            raise TypeError(f"`{name}` is async, but a guest has no event loop; use a plain def")
        try:
            inspect.signature(handler).bind(None)
        except TypeError:
            raise TypeError(f"`{name}` must be a function of one argument, the event") from None
    return handlers
