"""An HTTP driver made of one function, from the request's JSON to the response's."""

import json

from covey_loading import entry_function, load, reporting
from covey_results import tool_result
from wit_world import exports
from wit_world.exports import run

_module = load()
with reporting():
    _function = entry_function(_module)


class Run(exports.Run):
    def run(self, given: run.ToolInput) -> run.ToolResult:
        return tool_result(lambda: _function(json.loads(given.data or "{}")))
