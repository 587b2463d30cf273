"""What the machine, or the cluster, has to offer."""

import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def get_memory_mb() -> int:
    """A container or a cluster job may have less than its machine."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            file = "memory.limit_in_bytes" if controller else "memory.max"  # Version 1 or 2.
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", controller, level, file).read_text()))
    return min(limits) // 10**6


def has_gpu() -> bool:
    """Asking PyTorch would cost a second, and a conda job has a PyTorch of its own."""
    return shutil.which("nvidia-smi") is not None


@cache
def has_gpu_partition(name: str | None) -> bool:
    """Asks SLURM about the partitions named, or about its default one."""
    if not shutil.which("sinfo"):
        return False
    command = ["sinfo", "--noheader", "--format=%P %G"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    offers = [line.split()[0] for line in listing.splitlines() if "gpu" in line.partition(" ")[2]]
    return any(p.rstrip("*") in name.split(",") if name else p.endswith("*") for p in offers)
