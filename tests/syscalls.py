"""Record a process tree's file writes and network destinations with strace, native code too."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import require_program

_OPEN_CALLS = ("open", "openat", "openat2")
_MODIFYING_CALLS = (
    *("creat", "truncate", "mkdir", "mkdirat", "mknod", "mknodat", "unlink", "unlinkat", "rmdir"),
    *("rename", "renameat", "renameat2", "link", "linkat", "symlink", "symlinkat"),
)
_NETWORK_CALLS = ("connect", "bind", "sendto", "sendmsg", "sendmmsg")
_PATH_ARGUMENT = re.compile(r'(?:<([^>]*)>, )?"([^"]*)"')
_INTERNET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"')


@dataclass(frozen=True)
class Trace:
    """What a process tree attempted, whether or not the system call succeeded.

    Attributes:
        written_paths: Absolute paths that were opened for writing, created, renamed or removed.
        addresses: The (host, port) pairs of all IP sockets that connected, sent or listened.
    """

    written_paths: set[Path]
    addresses: set[tuple[str, int]]
    stdout: str
    stderr: str

    def get_writes_outside(self, *allowed_paths: Path) -> set[Path]:
        """Return the written paths that are not in or below any of `allowed_paths`."""
        allowed = (*allowed_paths, Path(os.devnull))
        # glibc implements POSIX semaphores, such as the progress bar's lock, in /dev/shm.
        files = {path for path in self.written_paths if not path.match("/dev/shm/sem.*")}
        return {path for path in files if not any(map(path.is_relative_to, allowed))}


def trace_process(argv: list, directory: Path, *, offline: bool = True, **variables: str) -> Trace:
    """Run `argv` in `directory`, with `directory/home` as the home directory.

    The environment is minimal, because ONNX Runtime disables its telemetry when it detects a CI
    service, and the test process itself has `ORT_DISABLE_TELEMETRY` set.

    Args:
        argv: The command, which must exit with status 0.
        directory: The working directory.
        offline: Whether every `connect` call fails, so that nothing leaves the machine.
        **variables: Additional environment variables.
    """
    (directory / "home").mkdir(exist_ok=True)
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"HOME": str(directory / "home"), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    # The prefix `?` skips a system call that this architecture lacks.
    calls = ",".join(f"?{name}" for name in (*_OPEN_CALLS, *_MODIFYING_CALLS, *_NETWORK_CALLS))
    options = ["--follow-forks", "--seccomp-bpf", "--decode-fds=path", f"--trace={calls}"]
    if offline:
        options.append("--inject=connect:error=ENETUNREACH")
    with tempfile.NamedTemporaryFile("r") as log_file:
        result = subprocess.run(
            [require_program("strace"), *options, f"--output={log_file.name}", *argv],
            cwd=directory,
            env=environment,
            input="",
            capture_output=True,
            text=True,
            timeout=600,
        )
        log_text = log_file.read()
    assert result.returncode == 0, result.stderr
    written_paths, addresses = set(), set()
    for call, arguments in re.findall(r"^\d+ +(\w+)\((.*)", log_text, re.MULTILINE):
        if call in _NETWORK_CALLS:
            addresses |= {(host, int(port)) for port, host in _INTERNET_ADDRESS.findall(arguments)}
        elif call in _MODIFYING_CALLS or re.search("O_WRONLY|O_RDWR|O_CREAT", arguments):
            for parent, name in _PATH_ARGUMENT.findall(arguments):
                written_paths.add(Path(os.path.normpath(directory / parent / name)))
    return Trace(written_paths, addresses, result.stdout, result.stderr)
