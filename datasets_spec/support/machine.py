"""Who is running this, and on how many cores."""

import getpass
import os


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers run under numbers that have no name
        return str(os.getuid())


def usable_cores() -> int:
    """On a cluster's node, only the cores that this job was given."""
    import psutil  # here, so that --help need not import it

    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
