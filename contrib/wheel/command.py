"""The wheel's `distspawn` command, which becomes the C program that is installed beside it.

It is installed as the package _distspawn, so that it starts without importing distspawn.
"""

import os
import signal
import sys


def _original_environment() -> dict[bytes, bytes]:
    """In the C locale Python adds LC_CTYPE to its environment, which the workers must not get."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "distspawn")
    environment = _original_environment()
    # PATH may have neither this Python nor the folder in which pip put this command and py-spy.
    environment[b"DISTSPAWN_WHEEL_PYTHON"] = os.fsencode(sys.executable)
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))
    environment[b"DISTSPAWN_WHEEL_SCRIPTS"] = os.fsencode(scripts)
    # Python ignores these two, and every worker would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, sys.argv, environment)
    except OSError as error:
        sys.exit(
            f"distspawn: cannot run {program}: {error.strerror}; install distspawn again, on a "
            "file system that lets programs run"
        )
