"""The same as `hermes-pl train`."""

import sys

from hermes_pl.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
