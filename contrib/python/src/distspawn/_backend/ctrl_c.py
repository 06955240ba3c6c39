"""Notices Ctrl-C while the main thread waits in C, where Python cannot run its signal handlers.

Python writes the number of each signal to its wakeup descriptor at once. A thread reads them.
"""

import os
import signal
import threading
from typing import Callable, Optional

_pipe: Optional[tuple[int, int]] = None


def watch(on_ctrl_c: Callable[[], None]) -> bool:
    """Has the function called at each SIGINT that will raise KeyboardInterrupt.

    It returns False off the main thread, and if another, such as asyncio, has the descriptor.
    """
    global _pipe
    if threading.current_thread() is not threading.main_thread():
        return False
    if not _pipe:
        _pipe = os.pipe()
        os.set_blocking(_pipe[1], False)
        arguments = _pipe[0], on_ctrl_c
        threading.Thread(target=_read, args=arguments, name="distspawn-sigint", daemon=True).start()
    return _replace_descriptor(_pipe[1], only=(-1, _pipe[1]))


def _replace_descriptor(new: int, only: tuple[int, ...]) -> bool:
    previous = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
    if previous not in only:
        signal.set_wakeup_fd(previous)
    return previous in only


def _read(descriptor: int, on_ctrl_c: Callable[[], None]) -> None:
    while numbers := os.read(descriptor, 256):
        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if raises and signal.SIGINT in numbers:
            on_ctrl_c()


def _forget_in_child() -> None:
    """Otherwise a signal to a DataLoader's worker would be taken for one to its parent."""
    global _pipe
    if _pipe:
        _replace_descriptor(-1, only=(_pipe[1],))
        for descriptor in _pipe:
            os.close(descriptor)
        _pipe = None


os.register_at_fork(after_in_child=_forget_in_child)
