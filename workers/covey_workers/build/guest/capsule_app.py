"""A script capsule made of one function, from the task to the result."""

import inspect
import os
import sys

from covey_loading import ProgramError, describe_error, entry_function, load, plain, reporting
from covey_signature import InputError, parameters_of, to_text
from wit_world import exports
from wit_world.imports import script

_module = load()
with reporting():
    _function = entry_function(_module)
    _names = list(inspect.signature(_function).parameters)
    try:
        _parameters = parameters_of(_function)
    except (TypeError, NameError) as error:
        raise ProgramError(f"`{_function.__name__}`: {error}") from None


class Run(exports.Run):
    def run(self) -> None:
        try:
            _run()
        except MemoryError:
            raise  # the trap lets the host name the limit
        except SystemExit as ending:
            if ending.code:
                script.fail(describe_error(ending))
        except InputError as error:
            script.fail(f"its task (--task) does not fit `{_function.__name__}`: {error}")
        except Exception as error:
            script.fail(describe_error(error))
        finally:
            sys.stdout.flush()


def _run() -> None:
    result = to_text(_function(**_parameters.read(_arguments(), "")))
    if result is not None:
        os.makedirs("out", exist_ok=True)
        with open("out/result.txt", "w", encoding="utf-8", newline="") as file:
            file.write(plain(result))


def _arguments() -> object:
    """One parameter takes the whole task. Several take the fields of a task that is a JSON object."""
    task = script.task() if _names else None
    if task is None:
        return {}
    return {_names[0]: task} if len(_names) == 1 else task
