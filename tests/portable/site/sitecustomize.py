"""With this folder on PYTHONPATH, every Python process lacks the calls that macOS lacks."""

import os

for name in set(dir(os)) - {"sched_yield"}:
    if name.startswith(("memfd_", "sched_", "posix_fa", "pidfd_", "eventfd")):
        delattr(os, name)
