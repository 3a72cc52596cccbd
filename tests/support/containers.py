"""Looking at the processes that the sandbox runs in place of containers."""

import psutil


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def first_line(container):
    return next(container.follow()).data.decode().strip()
