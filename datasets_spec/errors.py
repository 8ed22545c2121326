"""Failures that the user can act on. Each message names the cause and the remedy."""

import errno
import numbers


class NoisydtError(Exception):
    """The command line prints these as one message, without a traceback."""


class BadShardError(NoisydtError):
    """The source cannot give the requested dataset, however often it is read."""


class DamagedStoreError(NoisydtError):
    """A store's file is missing, or differs from its recorded checksum."""


def require_version(found: object, supported: int, what: str) -> None:
    if found != supported:
        raise NoisydtError(
            f"{what} has format version {found}, and this noisydt reads version {supported}. "
            "Upgrade noisydt."
        )


def whole_number(name: str, value: object, least: int) -> int:
    """For callers in Python, who may pass NumPy's integers, or anything else."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**32:
        raise NoisydtError(f"{name} must be a whole number from {least} to 2³² − 1, not {value!r}.")
    return int(value)


def explain(error: OSError) -> str:
    where = error.filename2 or error.filename
    remedy = {
        errno.ENOSPC: "Free some space and run the same command again: finished work is kept.",
        errno.EACCES: "Choose a place you may use, or ask its owner to open it to your group.",
    }
    remedy[errno.EDQUOT] = remedy[errno.EFBIG] = remedy[errno.ENOSPC]
    remedy[errno.EPERM] = remedy[errno.EROFS] = remedy[errno.EACCES]
    cause = f"{error.strerror or error}{f': {where}' if where else ''}"
    return f"{cause}. {remedy.get(error.errno or 0, 'Check the path and try again.')}"
