"""An array's task runs this module. Submitted scripts name it, so it must stay where it is."""

import sys

from sf_brax.tools.cluster.task import main

__all__ = ["main"]

if __name__ == "__main__":
    sys.exit(main())
