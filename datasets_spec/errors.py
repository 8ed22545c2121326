"""Failures that the user can act on. Each message names the cause and the remedy."""

import errno
import re

_TORCH_OUT_OF_MEMORY = "CUDA out of memory|can't allocate memory"  # both are RuntimeErrors
_REMEDIES = dict.fromkeys(
    (errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
    "Free some space and run the same command again: finished work is kept.",
) | dict.fromkeys(
    (errno.EACCES, errno.EPERM, errno.EROFS),
    "Choose a place you may use, or ask its owner to open it to your group.",
)


class NoisydtError(Exception):
    """The command line prints these as one message, without a traceback."""


class BadShardError(NoisydtError):
    """The source cannot give the requested dataset, however often it is read."""


class DamagedStoreError(NoisydtError):
    """A store's file is missing, or differs from its recorded checksum."""


def explain(error: BaseException) -> str | None:
    """The one message for a failure that the user can act on. None for a fault of ours."""
    if isinstance(error, NoisydtError):
        return str(error)
    if isinstance(error, MemoryError) or re.search(_TORCH_OUT_OF_MEMORY, str(error)):
        return "Out of memory. Give the job more, or less to do."
    if not isinstance(error, OSError) or isinstance(error, BrokenPipeError):
        return None
    cause = str(error.strerror or error)
    if where := error.filename2 or error.filename:
        cause += f": {where}"
    return f"{cause}. {_REMEDIES.get(error.errno or 0, 'Check the path and try again.')}"
