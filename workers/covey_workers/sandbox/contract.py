"""What a confined process may reach, and what a host can enforce. Every path is canonical."""

from msgspec import Struct

from covey_workers.messages import Body

CANNOT_CONFINE = "E-CAP-003"


class Jail(Struct, frozen=True, kw_only=True, omit_defaults=True):
    writable: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    """Subtrees of what is writable."""
    readable: tuple[str, ...] = ()
    unlisted: tuple[str, ...] = ()
    """Folders whose files can be read by name, but not listed."""
    libraries: tuple[str, ...] = ()
    """Readable, and their code can be loaded into a program."""
    executable: tuple[str, ...] = ()
    loaders: tuple[str, ...] = ()
    """The dynamic loaders, which the kernel executes on a program's behalf."""
    links: dict[str, str] = {}
    """The symbolic links on the way to all of these, which a sealed root must have too."""
    temp: str | None = None
    """The writable folder that is also seen as `/dev/shm`."""
    over_tmp: bool = False
    """`temp` is seen as `/tmp` too."""
    run_written: bool = False
    """What is writable can be executed."""
    unix_sockets: bool = False
    namespaces: bool = True
    sealed: bool = False
    network: str | None = None
    """The socket of the relay whose network it joins. Without one, it has a loopback of its own."""
    overlays: dict[str, str] = {}
    """The text that is seen in place of some of the host's files."""


class Probe(Body):
    """Asks what the host can enforce."""


class Enforcement(Body, kw_only=True):
    landlock: int
    """The kernel's Landlock ABI, or 0."""
    no_seccomp: str | None
    """Why system calls cannot be filtered, if they cannot."""
    no_namespaces: str | None
    no_broker: str | None
    """Why the stand-in for namespaces cannot work, if it is needed and cannot."""


class WorkerJail(Body, kw_only=True):
    """What a worker that runs guest code keeps of the host. It can always read Python's own modules."""

    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    """Subtrees of what is writable."""
    namespaces: bool = False
    """Whether mounts can enforce `read_only`."""
    network: bool = False
    rlimits: dict[int, int] = {}
