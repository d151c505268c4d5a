"""SIGINT and SIGTERM during `infer`. Both interrupt sampling, and neither interrupts saving."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hermes_pl.errors import Stopped


@contextmanager
def _handle_signals(handler: Callable[[int, Any], None], *signal_numbers: int) -> Iterator[None]:
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM. If that ends the block, raise `Stopped` for SIGTERM's exit status."""
    is_terminated = False

    def interrupt(*_: Any) -> None:
        nonlocal is_terminated
        is_terminated = True
        raise KeyboardInterrupt

    try:
        with _handle_signals(interrupt, signal.SIGTERM):
            yield
    except KeyboardInterrupt:
        if is_terminated:
            raise Stopped(signal.SIGTERM, "Stopped by SIGTERM.") from None
        raise


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT or SIGTERM only after the block has finished."""
    received: list[int] = []
    with _handle_signals(lambda number, _: received.append(number), signal.SIGINT, signal.SIGTERM):
        yield
    if received:
        signal.raise_signal(received[0])
