"""This module puts the errors that `ulimit` causes into words."""

import contextlib
import errno
import resource
from collections.abc import Iterator

from sf_brax.errors import UsageError


def _kilobytes(kind: int) -> int | None:
    limit = resource.getrlimit(kind)[0]
    return None if limit == resource.RLIM_INFINITY else limit // 1024


@contextlib.contextmanager
def explaining_ulimits() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        number = error.errno if isinstance(error, OSError) else errno.ENOMEM
        if number == errno.EFBIG and (limit := _kilobytes(resource.RLIMIT_FSIZE)) is not None:
            raise UsageError(
                f"A file may have only {limit:,} kB here, and that also bounds kernels and shared "
                "memory. Raise the limit with `ulimit -f unlimited`."
            ) from None
        if number == errno.ENOMEM and (limit := _kilobytes(resource.RLIMIT_AS)) is not None:
            raise UsageError(
                f"A process may map only {limit:,} kB of memory here, which is too little. Raise "
                "the limit with `ulimit -v unlimited`."
            ) from None
        raise
