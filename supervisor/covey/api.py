"""The Python API. The `covey` command is built on it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from covey.embedded import Embedded
from covey.errors import CoveyError
from covey.home import Home
from covey.plan.report import Report
from covey.session.model import Outcome, Request, Update
from covey.submission import Place, PlanSource, make_request, sendable

if TYPE_CHECKING:
    from covey.settings import Settings


class Covey:
    """A supervisor, as a context manager. Any thread may call it. Leaving it cancels what still runs.

    >>> with Covey() as covey:
    ...     report = covey.run_plan("plan.yaml")
    """

    def __init__(self, home: str | Path | Home | None = None, *, settings: Settings | None = None) -> None:
        self.home = home if isinstance(home, Home) else Home.find(home)
        self.backend = Embedded(self.home, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.backend.close()

    def run_plan(self, plan: PlanSource, capsule: Place | None = None, **options: Any) -> Report:
        """Run a plan, from a file or a mapping, under the grants of `capsule`.

        A plan that is refused or fails still gives a report. A launch that is refused raises `CoveyError`.
        """
        return report_of(self.run(capsule, plan=plan, **options))

    def run(self, capsule: Place | None = None, **options: Any) -> Outcome:
        """Run a capsule to its end. The options are those of `submit`."""
        return self.wait(self.submit(capsule, **options).session_id)

    def submit(
        self, capsule: Place | None = None, *, environ: Mapping[str, str] = os.environ, **options: Any
    ) -> Outcome:
        """Queue a capsule, given as its folder or manifest, with a `task` or a `plan`.

        Other options are `workdir`, `deadline_secs`, `system_prompt` and the like. Keys come from `environ`.
        """
        return self.submit_request(make_request(capsule, environ=environ, **options), environ=environ)[0]

    def submit_request(
        self, request: Request, count: int = 1, environ: Mapping[str, str] = os.environ
    ) -> list[Outcome]:
        return self.backend.call(
            "submit", list[Outcome], request=request, environ=sendable(environ), count=count
        )

    def wait(self, session: str, timeout: float | None = None) -> Outcome:
        """The session once it has ended, or as it is after `timeout` seconds."""
        return self.backend.call("wait", Outcome, session=session, timeout=timeout)

    def watch(self, session: str, every: float = 0.1) -> Iterator[Update]:
        """Progress `every` so many seconds. The last update comes as soon as the session has ended."""
        cursor = 0
        while True:
            update = self.backend.call("watch", Update, session=session, cursor=cursor, timeout=every)
            yield update
            if update.session.state in ("ended", "interrupted"):
                return
            cursor = update.cursor

    def cancel(self, session: str, force: bool = False) -> Outcome:
        """Have a session and its descendants wind down or, with `force`, kill them now."""
        return self.backend.call("cancel", Outcome, session=session, force=force)


def report_of(outcome: Outcome) -> Report:
    """The report of a plan's session; or its error, raised, if it ended before the plan began."""
    if outcome.report is not None:
        return outcome.report
    if outcome.error is not None:
        raise outcome.error.error()
    raise CoveyError("E-RUN-040", f"the session ended as {outcome.status} before its plan began")
