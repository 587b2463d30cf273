"""End a process with a message, not a traceback, when the input or the machine is at fault."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cdhgc.errors import InputError

_MORE_SPACE = "Free some space, there and in the temporary directory (TMPDIR)."
MORE_MEMORY = "Allow the run more memory, or run fewer jobs at once with --cores."

_REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _MORE_SPACE),
    **dict.fromkeys(
        [errno.EACCES, errno.EROFS], "Correct the permissions, or use another directory."
    ),
    **dict.fromkeys([errno.EIO, errno.ESTALE], "Check the disk or the network file system."),
    errno.ENOMEM: MORE_MEMORY,
}


@contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted: run the same command to go on.")
    except OSError as error:
        if error.errno not in _REMEDIES:
            raise
        where = f": {error.filename}" if error.filename else ""
        sys.exit(f"{error.strerror}{where}. {_REMEDIES[error.errno]}")
    except (MemoryError, RuntimeError) as error:
        # PyTorch and ITK say so in a RuntimeError.
        if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
            raise
        cause = str(error).partition("\n")[0]
        sys.exit(f"Out of memory{f' ({cause})' if cause else ''}. {MORE_MEMORY}")
