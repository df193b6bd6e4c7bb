"""The limit on open files, whose usual soft value of 1,024 is too low for a connection to each session."""

import resource


def raise_file_limit() -> int:
    """Lift this process's soft limit to its hard one, and give that."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most
