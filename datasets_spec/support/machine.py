"""Who is running this, and on how many cores and how much memory."""

import getpass
import os
from contextlib import suppress
from pathlib import Path


def user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # containers run under numbers that have no name
        return str(os.getuid())


def usable_cores() -> int:
    """On a cluster's node, only the cores that this job was given."""
    import psutil  # here, so that --help need not import it

    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()


def host_memory() -> int:
    """Slurm and containers set a job's limit on its control group, or on one above it."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            folder = Path("/sys/fs/cgroup", controllers, group.lstrip("/"))
            for level in (folder, *folder.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((level / name).read_text()))
    return min(limits)
