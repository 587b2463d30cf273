"""One run at a time holds an output directory, and the jobs of an earlier run give way to it.

A record names the latest run by a token, followed by its host until the run has finished.
Unlike Snakemake's lock, this one belongs to the directory and ends with its process.
"""

import fcntl
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdhgc.errors import InputError

_RUN_LOCK, _JOBS_LOCK = ".cdhgc.lock", ".cdhgc.jobs.lock"
_RECORD = ".cdhgc.run"  # Apart from the lock, since SMB lets nobody read a locked file.
_TOKEN = "CDHGC_RUN"  # Jobs inherit it, on a cluster too.
_BEAT_SECONDS = 2


class Lease:
    """Holds `output` from now on. `resumes` says whether the run before it stopped early."""

    def __init__(self, output: Path) -> None:
        output.mkdir(parents=True, exist_ok=True)
        self._record = path = output / _RECORD
        self._file = _open_lock_file(output / _RUN_LOCK)
        try:
            is_locked = _acquire_lock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            earlier, host = _read_latest_run(output)
            # Some cluster file systems have no locks, or locks that other hosts do not see.
            if host and not (is_locked and host == socket.gethostname()) and _is_beating(path):
                raise BlockingIOError
        except BlockingIOError:
            os.close(self._file)
            raise InputError(f"Another run is writing to {output}. Wait for it to end.") from None
        self.resumes = bool(host)
        os.environ[_TOKEN] = self._token = uuid.uuid4().hex
        path.write_text(f"{self._token} {socket.gethostname()}")
        self._is_over = threading.Event()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        if self.resumes:
            _acquire_lock(
                jobs := _open_lock_file(output / _JOBS_LOCK), fcntl.LOCK_EX
            )  # Waits for them to give way.
            os.close(jobs)
            for directory in Path(tempfile.gettempdir()).glob(f"cdhgc-{earlier}-*"):
                shutil.rmtree(directory, ignore_errors=True)

    def close(self) -> None:
        self._is_over.set()
        os.environ.pop(_TOKEN, None)
        os.truncate(self._record, len(self._token))
        os.close(self._file)

    def _send_heartbeats(self) -> None:
        while not self._is_over.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._record)


def join_run(output: Path) -> None:
    """Register this process as a job of its run. It exits once another run holds `output`."""
    if not (token := os.environ.get(_TOKEN)):
        return

    def give_way() -> None:
        if _read_latest_run(output)[0] != token:
            print(f"A later run has taken over {output.resolve()}.", file=sys.stderr, flush=True)
            os._exit(1)

    def keep_watch() -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            give_way()

    _acquire_lock(_open_lock_file(output / _JOBS_LOCK), fcntl.LOCK_SH)
    give_way()
    threading.Thread(target=keep_watch, daemon=True).start()


@contextmanager
def use_scratch_directory() -> Iterator[None]:
    """Gather a job's temporary files in a directory that the next run finds after a kill."""
    with tempfile.TemporaryDirectory(prefix=f"cdhgc-{os.environ.get(_TOKEN)}-") as directory:
        tempfile.tempdir = os.environ["TMPDIR"] = directory
        yield


def _open_lock_file(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _acquire_lock(file: int, how: int) -> bool:
    """Whether the file system has locks."""
    try:
        fcntl.flock(file, how)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _read_latest_run(output: Path) -> tuple[str, str]:
    with suppress(FileNotFoundError):
        token, _, host = (output / _RECORD).read_text().partition(" ")
        return token, host
    return "", ""


def _is_beating(path: Path) -> bool:
    def changed() -> int:
        with path.open() as file:  # Opening it makes NFS ask the server.
            return os.fstat(file.fileno()).st_mtime_ns

    before = changed()
    time.sleep(3 * _BEAT_SECONDS)
    return changed() != before
