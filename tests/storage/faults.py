"""Making a write die, or run out of space, at each of its steps in turn."""

import errno
import os
import warnings

# Every call through which the storage layer changes a file or folder.
STEPS = ("open", "pwrite", "fsync", "replace", "unlink", "mkdir", "rmdir", "truncate")
KILLED = 77


def _intercept(names, step, fault, setattr):
    left = [step]

    def wrap(name, real):
        def call(*args, **kwargs):
            if name != "open" or args[1] & os.O_CREAT:
                left[0] -= 1
                if left[0] == -1:
                    if name == "pwrite":  # a torn write
                        real(args[0], args[1][: len(args[1]) // 2], args[2])
                    fault()
            return real(*args, **kwargs)

        return call

    for name in names:
        setattr(os, name, wrap(name, getattr(os, name)))


def in_child(action):
    """Start `action` in a forked process. Returns a function that waits for its exit status."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads
        pid = os.fork()
    if not pid:
        try:
            action()
            os._exit(0)
        except BaseException:
            import traceback

            traceback.print_exc()
        finally:
            os._exit(1)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def killed_at(step, write):
    """Run `write` in a process that dies, with no clean-up, at that step. False if it finished first."""

    def doomed():
        _intercept(STEPS, step, lambda: os._exit(KILLED), setattr)
        write()

    status = in_child(doomed)()
    assert status in (0, KILLED)
    return status == KILLED


def disk_full_at(step, write, monkeypatch):
    """The error that `write` raises if the disk is full at that step, or None if it finished first."""
    struck = []

    def fault():
        struck.append(True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        _intercept(("pwrite", "fsync"), step, fault, patch.setattr)
        try:
            write()
        except OSError as error:
            return error
    assert not struck, "the error was swallowed"
    return None
