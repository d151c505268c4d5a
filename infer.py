"""The same as `hermes-pl infer`."""

import sys

from hermes_pl.commands import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
