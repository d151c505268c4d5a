"""`python -m hermes_pl`, which is also what `torchrun -m hermes_pl` needs."""

import sys

from hermes_pl.commands import main

if __name__ == "__main__":
    sys.exit(main())
