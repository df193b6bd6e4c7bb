import pytest

from support.daemon import SHELL, Daemon
from support.stub import stub  # noqa: F401


@pytest.fixture
def daemon(home):
    """Not yet started. It serves no HTTP unless it is given other settings, since that takes longer to load."""
    (home.folder() / "covey.toml").write_text("http.enabled = false")
    with Daemon(home) as made:
        yield made


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def shell(project):
    """A project whose plans may run bash."""
    return project({"murmur.yaml": SHELL})
