"""By default glibc returns each large tensor to the system, and the next batch faults it in again."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # the names of mallopt's settings


def keep_freed_memory(of_any_size: bool = False) -> None:
    """As much as a batch needed, in blocks under 32 MB. Larger ones are for a process that ends with its study."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        libc.mallopt(*((_MMAP_MAX, 0) if of_any_size else (_MMAP_THRESHOLD, 2**25)))
