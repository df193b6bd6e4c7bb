"""A tool made of one typed function."""

import inspect
import json

from covey_loading import ProgramError, entry_function, load, report, reporting
from covey_results import tool_result
from covey_signature import parameters_of
from wit_world import exports
from wit_world.exports import run

_module = load()
with reporting():
    _function = entry_function(_module)
    try:
        _parameters = parameters_of(_function)
    except (TypeError, NameError) as error:
        raise ProgramError(f"`{_function.__name__}`: {error}") from None
    _description = inspect.getdoc(_function) or inspect.getdoc(_module) or ""
    report(about={"description": _description, "input_schema": _parameters.schema})


class Run(exports.Run):
    def run(self, given: run.ToolInput) -> run.ToolResult:
        return tool_result(lambda: _function(**_parameters.read(json.loads(given.data or "{}"), "")))
