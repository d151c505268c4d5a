"""The `hermes-pl` command. Only this layer prints or exits, and it imports nothing heavy until arguments are good."""

import atexit
import gc
import sys
import threading
from importlib import import_module

from hermes_pl.errors import InputError, Stopped

COMMANDS = {
    "infer": "Reconstruct an outbreak's history.",
    "train": "Train on simulated or recorded outbreaks.",
    "simulate": "Write an outbreak with a known history.",
    "evaluate": "Score a result, or any predictions, against a known history.",
    "benchmark": "Repeat the papers' experiments, time each stage, or test the answers.",
}
USAGE = "usage: hermes-pl COMMAND [--help]\n\n" + "\n".join(f"  {name:10} {job}" for name, job in COMMANDS.items())


def main(arguments: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name not in COMMANDS:
        asked = name in ("-h", "--help")
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    from hermes_pl.commands.parser import Parser

    # The libraries make a million objects that live for good. Scanning them on import and at exit takes over a second.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    threading.excepthook = _unless_raised_again
    command, parser = import_module(f"{__name__}.{name}"), Parser(f"hermes-pl {name}", COMMANDS[name])
    command.add_arguments(parser)
    try:
        command.run(**parser.keywords(rest))
    except (InputError, OSError) as error:
        print(f"hermes-pl {name}: {error}", file=sys.stderr)
        return 2
    except Stopped as stop:
        print(f"hermes-pl {name}: {stop}", file=sys.stderr)
        return stop.args[0]
    except KeyboardInterrupt:
        return 130
    return 0


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which PyTorch's optimisers import, and which would list its objects as leaks
        gc.freeze()


def _unless_raised_again(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writing thread hands an error such as a full disk to the main one, which reports it."""
    if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
        threading.__excepthook__(failure)
