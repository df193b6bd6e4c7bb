import pytest

from support.door import QUEUE, Door


@pytest.fixture
def serve(supervisor, project):
    """`serve(model, **manifest)` starts an agent that waits for tasks, and gives its `Door`."""

    def start(model, *, files=None, task=None, folder=".", **manifest):
        manifest = model.manifest(**{"lifecycle": QUEUE, **manifest})
        place = project({f"{folder}/murmur.yaml": manifest, **(files or {})}) / folder
        return Door.of(supervisor, supervisor.submit(place, task=task))

    return start
