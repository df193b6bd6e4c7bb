from support.github import github
from support.zips import cli

__all__ = ["cli", "github"]
