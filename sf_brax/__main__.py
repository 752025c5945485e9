import sys

from sf_brax.command import main

sys.exit(main())
