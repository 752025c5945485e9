"""The kernels and the distributions share these terms of a diagonal Gaussian."""

import math

from torch import Tensor

MAX_LOG_STD = math.log(1e4)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def bounded(log_std: Tensor) -> Tensor:
    """Returns the learned parameter, `[action]`, as the `log_std` of a `Gaussian`."""
    return log_std.clamp(-MAX_LOG_STD, MAX_LOG_STD)[:, None]
