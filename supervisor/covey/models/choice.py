"""What answers an agent's turns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from covey.models.client import Model

if TYPE_CHECKING:
    from covey.session.session import Session


def model_of(session: Session) -> Model:
    return session.part(Model)
