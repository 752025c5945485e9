"""What an array's task runs. Submitted scripts name this module, so it must stay where it is."""

import sys

from sf_brax.tools.cluster.task import main

__all__ = ["main"]

if __name__ == "__main__":
    sys.exit(main())
