"""`covey demo`."""

import shutil
import sysconfig
import tempfile
from pathlib import Path

import click

from covey.cli import options
from covey.cli.output import note, say
from covey.cli.plan import conclude
from covey.home import shipped


@click.command()
@options.json_option
def demo(as_json: bool) -> None:
    """Take a census of this Python's standard library, with no key and no network.

    A confined command lists the modules, a Python tool in a wasm sandbox parses each one, and a child
    capsule writes the summary. The first run also compiles the tool and the child.

    \b
    Example:
      covey demo && covey trace show
    """
    from covey.cli.foreground import run_to_end

    example, library = shipped("config") / "examples/census", Path(sysconfig.get_path("stdlib"))
    note(f"Running {example / 'plan.yaml'} on copies of {library}/*.py")
    with tempfile.TemporaryDirectory(prefix="covey-demo-") as workdir:
        modules = Path(workdir, "modules")
        modules.mkdir()
        for module in library.glob("*.py"):
            shutil.copyfile(module, modules / module.name)
        outcome = run_to_end(example, plan=example / "plan.yaml", workdir=workdir).outcome
    if outcome.report is not None and outcome.report.completed and not as_json:
        say(f"\n{outcome.report.step('summary').output}\n")
    conclude(outcome, as_json)
