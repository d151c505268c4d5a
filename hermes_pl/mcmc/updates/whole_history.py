"""The whole-history Metropolis-Hastings update (Eq. 23), accepted segment by segment."""

import numpy as np

from hermes_pl.backends.compiler.rng import Random
from hermes_pl.data import History
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.acceptance import LOG_PROPOSAL, LOG_TARGET, accept_proposals
from hermes_pl.mcmc.updates.contract import Adaptation, Diagnostics, Host, Phase, Update
from hermes_pl.model.assumptions import Assumption
from hermes_pl.model.density import build_state
from hermes_pl.model.progression import INFECTION
from hermes_pl.proposal.autoregressive import Proposal


class WholeHistory(Update):
    """Proposes a draw of the masked proposal to each chain.

    The mask proposes no infection without an infector, except for its own imports. So a chain's other such infections
    keep their times, and a segment is rejected if it changes which they are: the reverse move must fix the same ones.

    Args:
        coefficients: The network's output, or None for the untrained proposal.
        is_adaptive: Whether its interval follows its acceptance in a trial after the warm-up. Otherwise it is 1.
    """

    # Without the first, complete snapshots would not make the segments independent. The mask assumes the other two.
    needs = (Assumption.MEMORYLESS_RECOVERY, Assumption.PLAIN_FORCE, Assumption.NO_INCUBATION)
    is_deferrable = True

    def __init__(self, coefficients: np.ndarray | None = None, is_adaptive: bool = False) -> None:
        self.coefficients = coefficients
        self.is_adaptive = is_adaptive

    def init(self, chains: Chains) -> None:
        super().init(chains)
        self._trial_acceptance: float | None = None
        self._last_scored: tuple[History, np.ndarray] | None = None  # The last step's result, and its log Q.

    def get_interval(self, chains: Chains) -> int:
        return 0 if self.is_adaptive else 1

    def adapt(self, chains: Chains, adaptation: Adaptation) -> None:
        config = chains.config
        is_small = chains.data.size <= config.max_network_trial_nodes
        if (
            self.is_adaptive
            and is_small
            and self._trial_acceptance is None
            and chains.iteration >= config.whole_history_trial_iteration
        ):
            self._trial_acceptance = acceptance = adaptation.compute_mean(adaptation.run_trial()["acceptance"])
            if acceptance > config.min_whole_history_acceptance:
                self.interval = round(config.iterations_per_accepted_history / acceptance)

    def build_phases(self, chains: Chains) -> list[Phase]:
        self._proposal = Proposal(chains.data, chains.target.mask, self.coefficients)
        return [Host(WholeHistory._propose_histories)]

    def _propose_histories(self, chains: Chains, random: Random) -> Diagnostics:
        proposal = self._proposal
        boundaries = proposal.segment_boundaries.tolist()
        history = chains.history
        fixed_imports = proposal.find_unexplained_infections(history)
        if self._last_scored and all(map(np.array_equal, self._last_scored[0], history, strict=True)):
            log_proposal = self._last_scored[1]
        else:
            log_proposal = proposal.compute_log_prob(history, fixed_imports)
        current = np.stack([chains.compute_segment_log_probs(history, boundaries), log_proposal], axis=2)
        proposed_history, log_proposal = proposal.sample_with_log_prob(random.keys(), history, fixed_imports)
        proposed = np.stack([chains.compute_segment_log_probs(proposed_history, boundaries), log_proposal], axis=2)

        segments = [proposal.segment[latest] for latest in chains.data.bounds.latest]  # By event and node.
        if fixed_imports.any():
            rows, nodes = np.nonzero(proposal.find_unexplained_infections(proposed_history) != fixed_imports)
            proposed[rows, segments[INFECTION][nodes], LOG_TARGET] = -np.inf
        is_accepted, acceptance = accept_proposals(current, proposed, random.keys())
        events = zip(segments, proposed_history, history, strict=True)
        history = History(*(np.where(is_accepted[:, segment], new, old) for segment, new, old in events))
        chains.state = build_state(chains.data, history, chains.parameters)
        self._last_scored = history, current[..., LOG_PROPOSAL]
        return {"acceptance": acceptance}
