import sys

from sf_brax.world_model.command import main

sys.exit(main())
