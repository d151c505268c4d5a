"""The public `Move`: an update that consists of one host phase."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from numbers import Integral

from hermes_pl.backends.compiler.rng import Random
from hermes_pl.errors import InputError
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.contract import Diagnostics, Host, Phase, Update, format_update_name
from hermes_pl.model.assumptions import Assumption


class Move(ABC):
    """A change to the chains that leaves the posterior invariant."""

    needs: Collection[Assumption] = ()
    """The assumptions about the model that it relies on."""

    every: int = 1
    """It runs once in this many iterations."""

    serial: bool = False
    """Whether a GPU may postpone a stage's calls to its end, because each one copies the chains to the host."""

    @property
    def name(self) -> str:
        """The name of its diagnostics and of its random numbers. By default that of its class, in snake case."""
        return format_update_name(self)

    @abstractmethod
    def __call__(self, chains: Chains, random: Random) -> Diagnostics:
        """Move every chain once. Runs are reproducible on any number of ranks if all randomness comes from `random`."""

    def period(self, chains: Chains) -> int:
        """Return the interval in iterations, or 0 for never. Override it if `every` depends on the problem."""
        return self.every


class MoveUpdate(Update):
    """Wraps a `Move`, so that the attributes of a user's subclass cannot collide with those of `Update`."""

    def __init__(self, move: Move) -> None:
        self.move = move
        self.is_deferrable = move.serial

    @property
    def name(self) -> str:
        return self.move.name

    def get_interval(self, chains: Chains) -> int:
        return self.move.period(chains)

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [Host(MoveUpdate._call_move)]

    def _call_move(self, chains: Chains, random: Random) -> Diagnostics:
        return self.move(chains, random)


def wrap_moves(
    moves: Sequence[Move], reserved_names: Collection[str], assumptions: frozenset[Assumption]
) -> list[Update]:
    """Return an update for each of `moves`.

    Raises:
        InputError: If one is not a valid `Move`, repeats a name, or needs more than `assumptions`.
    """
    names = set(reserved_names)
    for move in moves:
        if not isinstance(move, Move):
            raise InputError(f"`moves` must hold instances of hermes_pl.Move, not {move!r}.")
        if move.name in names or not move.name.isidentifier():
            raise InputError(f"A move is named {move.name!r}. Give each a unique `name` of letters and underscores.")
        if not isinstance(move.every, Integral) or move.every < 1:
            raise InputError(f"`every` of the move {move.name} must be an integer of at least 1, not {move.every!r}.")
        for need in move.needs:
            if need not in assumptions:
                statement = need.value if isinstance(need, Assumption) else repr(need)
                raise InputError(
                    f"The move {move.name} needs that {statement}, which does not hold here. Leave it out."
                )
        names.add(move.name)
    return [MoveUpdate(move) for move in moves]
