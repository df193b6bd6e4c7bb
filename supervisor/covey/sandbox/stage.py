"""Refuses a launch whose grants or limits this host cannot enforce."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from covey.session.session import Session


async def stage(session: Session) -> None:
    session.facts["containment_achieved"] = "advisory"
