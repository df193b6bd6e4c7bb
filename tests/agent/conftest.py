import pytest

from support.stub import stub  # noqa: F401


@pytest.fixture
def agent(supervisor, project, tmp_path):
    """`agent(model, **manifest)` writes an agent that may use bash, and runs it in `agent.workdir`."""

    def submit(model, *, task="the task", files=None, options=None, **manifest):
        manifest.setdefault("capabilities", {"shell": {"allow": ["bash", "sleep"]}})
        folder = project({"murmur.yaml": model.manifest(**manifest), **(files or {})})
        return supervisor.submit(folder, task=task, workdir=run.workdir, **options or {})

    def run(model, **arguments):
        return supervisor.wait(submit(model, **arguments).session_id)

    run.submit, run.workdir = submit, tmp_path / "work"
    run.workdir.mkdir()
    return run
