"""What the runner gives up before any code runs. Each worker inherits the loss."""

import contextlib
import ctypes
import errno
import os
import resource
import struct
import sys

from spicegym.containers.inside.wire import Settings

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 22, 36, 38
_CLONE_NEWUSER = 0x10000000
_MAX_OPEN_FILES, _MAX_OPEN_FILES_WITH_GPU = 256, 65536
# Socket families. The loopback needs IPv4, IPv6, and netlink to list the interfaces.
_UNIX, _LOOPBACK = 1, (2, 10, 16)
_libc = ctypes.CDLL(None, use_errno=True)

# Pairs of numbers, here and below, are for these two processors.
_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_ABSENT = {
    # What these make would outlive the episode, or hold memory that no process is charged for.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    # These reach other processes, or much of the kernel.
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ioprio_set": (251, 30),
    "syslog": (103, 116),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    # A filter cannot read its flags. The C library falls back to clone.
    "clone3": (435, 435),
}
# A user may do these to any process of theirs, so a worker could cripple the runner for later episodes.
_NOT_ON_THE_RUNNER = {
    "prlimit64": (302, 261),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
}
_CLONE, _SOCKET, _SOCKETPAIR, _SETPRIORITY = (56, 220), (41, 198), (53, 199), (141, 140)
# Linux may give each session a share of the processor, so a new one is only pretended.
_SETSID = (112, 157)


def confine_runner(settings: Settings) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not settings.isolated:
        if sys.platform == "linux":
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        return
    # As process 1, the runner cannot be signalled from inside, and its death ends all the rest.
    if os.getpid() != 1:
        raise SystemExit("the runner is not the first process of its box")
    if settings.user is not None:
        _become(settings.user)
    if os.getuid() == 0:
        raise SystemExit("the code would run as root")
    for folder in sys.path:
        if os.access(folder, os.F_OK) and not os.access(folder, os.R_OK | os.X_OK):
            raise SystemExit(f"the sandbox's user cannot read {folder}; run chmod -R a+rX on it")
    if settings.counts_processes and (_can_fork_within(1) or not _can_fork_within(2)):
        raise SystemExit("the kernel does not limit this box's processes; that needs Linux 5.14 or newer")
    # This shuts workers out of the runner's memory and descriptors, though they are the same user.
    _prctl(_PR_SET_DUMPABLE, 0)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _install_filter(settings.loopback)


def confine_worker(settings: Settings) -> None:
    os.setpgid(0, 0)
    _lower(resource.RLIMIT_NOFILE, _MAX_OPEN_FILES_WITH_GPU if settings.gpu else _MAX_OPEN_FILES)
    _lower(resource.RLIMIT_FSIZE, settings.disk)
    if settings.counts_processes:
        # The runner counts as one. One more may start, so that the runner sees the limit passed.
        _lower(resource.RLIMIT_NPROC, settings.processes + 2)
    if sys.platform == "linux":
        if not settings.gpu:  # CUDA maps far more than it uses.
            _lower(resource.RLIMIT_DATA, settings.memory)
        _prctl(_PR_SET_DUMPABLE, 1)
        _try_to_write("/proc/self/oom_score_adj", b"1000")


def _become(user: int) -> None:
    """Leave root, whom no process limit binds, for a user namespace in which the box is counted alone."""
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    _prctl(_PR_SET_DUMPABLE, 1)
    _check(_libc.unshare(_CLONE_NEWUSER))
    _try_to_write("/proc/self/setgroups", b"deny")
    for name in ("uid_map", "gid_map"):
        _try_to_write(f"/proc/self/{name}", f"{user} {user} 1".encode())
    version_3, no_capabilities = struct.pack("Ii", 0x20080522, 0), bytes(24)
    _check(_libc.capset(version_3, no_capabilities))


def _can_fork_within(limit: int) -> bool:
    before = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, before[1]))
    try:
        os.waitpid(os.fork() or os._exit(0), 0)
    except BlockingIOError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_NPROC, before)
    return True


def _install_filter(loopback: bool) -> None:
    machine = os.uname().machine
    if machine not in _MACHINES:
        raise SystemExit(f"the sandbox runs on {' and '.join(_MACHINES)} processors, not on {machine}")
    steps = system_call_filter(machine, loopback)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(program))


def system_call_filter(machine: str, loopback: bool) -> list[tuple[int, int, int, int]]:
    """A seccomp program. A step is an operation, the steps to skip if true and if false, and an operand."""
    column = _MACHINES.index(machine)
    load, equals, at_least, has_bits, give = 0x20, 0x15, 0x35, 0x45, 0x06
    number, architecture, first, second = ((load, 0, 0, offset) for offset in (0, 4, 16, 24))
    allow, absent, refuse = (
        (give, 0, 0, action) for action in (0x7FFF0000, 0x50000 | errno.ENOSYS, 0x50000 | errno.EPERM)
    )
    families = (_UNIX, *_LOOPBACK) if loopback else (_UNIX,)
    tests = [(equals, len(families) - place, 0, family) for place, family in enumerate(families)]
    only_families = [first, *tests, refuse, allow]
    rules = {
        **{call: [absent] for call in _ABSENT.values()},
        **{call: [first, (equals, 0, 1, 1), refuse, allow] for call in _NOT_ON_THE_RUNNER.values()},
        _SETPRIORITY: [first, (equals, 0, 2, os.PRIO_PROCESS), second, (equals, 0, 1, 1), refuse, allow],
        _CLONE: [first, (has_bits, 0, 1, _CLONE_NEWUSER), refuse, allow],
        _SETSID: [(give, 0, 0, 0x50000)],
        _SOCKET: only_families,
        _SOCKETPAIR: only_families,
    }
    # The 32-bit and x32 conventions number their calls differently, so both are shut.
    steps = [architecture, (equals, 1, 0, _AUDIT_ARCH[column]), absent]
    steps += [number, (at_least, 0, 1, 0x40000000), absent]
    for call, rule in rules.items():
        steps += [(equals, 0, len(rule), call[column]), *rule]
    return [*steps, allow]


def _lower(kind: int, limit: int) -> None:
    most = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (limit if most == resource.RLIM_INFINITY else min(limit, most),) * 2)


def _try_to_write(path: str, text: bytes) -> None:
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY)
        try:
            os.write(descriptor, text)
        finally:
            os.close(descriptor)


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
