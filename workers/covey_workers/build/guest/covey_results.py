"""What a Python function returns or raises, as a `tool-result`."""

import sys
from collections.abc import Callable
from typing import Any

from covey_guest import Result, ToolError
from covey_loading import describe_error, plain
from covey_signature import InputError, to_text
from wit_world.exports import run


def tool_result(work: Callable[[], Any]) -> run.ToolResult:
    try:
        value = work()
        return _lower(value if isinstance(value, Result) else Result(value))
    except MemoryError:
        raise  # the trap lets the host name the limit
    except (ToolError, InputError) as error:
        return _lower(Result(summary=str(error), passed=False))
    except (Exception, SystemExit) as error:
        return _lower(Result(summary=describe_error(error), passed=False))
    finally:
        sys.stdout.flush()


def _lower(result: Result) -> run.ToolResult:
    if not isinstance(result.attachments, dict):
        raise ToolError('attachments maps each path to its media type: {"chart.png": "image/png"}')
    data = to_text(result.data)
    return run.ToolResult(
        run.Status.PASSED if result.passed else run.Status.FAILED,
        result.summary and plain(result.summary),
        data and plain(data),
        result.data_path and str(result.data_path),
        result.truncated,
        [(name, str(value)) for name, value in result.metadata.items()],
        [run.Attachment(media_type, str(path)) for path, media_type in result.attachments.items()],
    )
