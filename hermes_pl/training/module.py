"""The LightningModule: Eq. 33, and the likelihood of recorded outbreaks."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import grad_norm
from torch import Tensor, nn

from hermes_pl.errors import InputError
from hermes_pl.io import read
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.multi_outbreak import MultiOutbreakRunner
from hermes_pl.options import SamplingOptions, split_keywords
from hermes_pl.pipeline import resolve_model
from hermes_pl.proposal.autoregressive import BASIS_SIZE, build_uniform_coefficients
from hermes_pl.proposal.checkpoint import (
    METADATA_KEY,
    build_metadata,
    build_optional_heads,
    load_network,
    validate_metadata,
)
from hermes_pl.proposal.correction.encoding import get_encoded_width
from hermes_pl.proposal.correction.head import Correction
from hermes_pl.proposal.distribution import HistoryDistribution, compute_choice_log_probabilities
from hermes_pl.proposal.estimator import compute_rate_loss, compute_time_loss
from hermes_pl.proposal.network import ProposalNetwork
from hermes_pl.reconstruction import Reconstruction
from hermes_pl.system.pyg import Batch
from hermes_pl.training.batches import build_input_batch, map_examples, split_log_weights
from hermes_pl.training.checkpoint_io import PrivateCheckpointIO
from hermes_pl.training.contrast import MarginalErrors, estimate_gradient
from hermes_pl.training.stream import StreamResumption
from hermes_pl.training.termination import SynchronizedTermination, spawns_ranks
from hermes_pl.training.validation import EpochScores, Scorer

RATE_WEIGHT, TIME_WEIGHT = 0.05, 0.5
"""Of the estimator's losses, for an outbreak and for a node, against the walk's for a node."""

CORRECTION_PACE, FASTEST_CORRECTION = 20, 0.01
"""The correction starts from nothing, so its learning rate is this many times the network's, up to a limit."""


class ProposalModule(LightningModule):
    """Trains the proposal by cross-entropy on the free choices of histories, and on recorded ones a correction too.

    Args:
        width: Size of a node's state.
        edge_width: Size of an edge's state.
        layers: Number of edge-gated layers.
        learning_rate: The peak, after a short warm-up; it then falls along a cosine to the trainer's last step.
        network: Your own GNN, from node features to node embeddings, in place of the built-in one.
        node_attr_width: The number of columns of a PyG graph's `x`, if `network` is to get them after its features.
        edge_attr_width: The same for the graph's `edge_attr`.
    """

    def __init__(
        self,
        width: int = 32,
        edge_width: int = 8,
        layers: int = 6,
        learning_rate: float = 3e-3,
        network: nn.Module | None = None,
        node_attr_width: int = 0,
        edge_attr_width: int = 0,
    ) -> None:
        super().__init__()
        self.network = ProposalNetwork(
            int(width), int(edge_width), int(layers), network, (node_attr_width, edge_attr_width)
        )
        self.save_hyperparameters(_describe_network(self.network) | {"learning_rate": float(learning_rate)})
        self.scorer = Scorer()

    @classmethod
    def pretrained(cls, checkpoint: Any = None, learning_rate: float = 5e-4, network: Any = None) -> ProposalModule:
        """A module to fine-tune, with the weights of a checkpoint, by default the shipped one.

        `network` is as for `reconstruct`, if they are the weights of your own.
        """
        loaded = load_network(checkpoint, network)
        if loaded is None:
            return cls(learning_rate=learning_rate)
        body = None if loaded.architecture else copy.deepcopy(loaded.body)
        settings: dict[str, Any] = _describe_network(loaded) | ({} if body is None else {"network": body})
        module = cls(**settings, learning_rate=learning_rate)
        module.network = copy.deepcopy(loaded).train()
        return module

    def setup(self, stage: str) -> None:
        """With recorded outbreaks, the network gets a correction that has the habits of them all.

        Those are for inference. The examples come with habits in which the held-out records have no part.
        """
        data, earlier = self.trainer.datamodule, self.network.correction  # type: ignore[attr-defined]
        records = getattr(data, "records", None)
        if stage == "fit" and records is None and earlier is not None:
            if earlier.trusted:
                raise InputError(
                    "This network has a correction from recorded outbreaks, which training on simulated ones would "
                    "undo. Give `histories`, or start from another checkpoint."
                )
            self.network.correction = None
        if records is not None and earlier is not None and stage != "fit" and not earlier.accepts_coding(data.coding):
            raise InputError("The network was trained with other `node_features`. Give the same ones.")
        if records is not None and stage == "fit":
            self.network.estimator = None  # records tell no rates, so it would go stale
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(data.options.seed)
                widths = self.network.embedding_width, get_encoded_width(data.coding)
                self.network.correction = Correction(*widths, records.habits, data.coding)
            if earlier is not None and earlier.accepts_coding(data.coding):
                self.network.correction.load_state_dict(earlier.state_dict())
        if self.network.correction is not None and type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = PrivateCheckpointIO()

    def teardown(self, stage: str) -> None:
        """Under `ddp_spawn` or `ddp_fork`, add the correction's description to the weights that go to the parent."""
        if stage == "fit" and spawns_ranks(self.trainer):
            self.register_state_dict_post_hook(_add_stamp)

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        if METADATA_KEY in state_dict:
            build_optional_heads(self.network, state_dict[METADATA_KEY])
            state_dict = {name: value for name, value in state_dict.items() if name != METADATA_KEY}
        return super().load_state_dict(state_dict, *arguments, **keywords)

    def configure_callbacks(self) -> list[Callback]:
        present = {type(callback) for callback in self.trainer.callbacks}  # type: ignore[attr-defined]
        return [kind() for kind in (StreamResumption, SynchronizedTermination) if kind not in present]

    def forward(self, batch: Batch) -> Tensor:
        """Return the proposal's (node, 2, BASIS) coefficients, and leave the node embeddings in `batch.embedding`."""
        batch.embedding = self._embed_batch(batch)
        return self.network.from_embedding(batch.embedding, batch.x)

    @property
    def overrides_forward(self) -> bool:
        return type(self).forward is not ProposalModule.forward

    def build_proposal(self, graph: Any, observations: Any, **keywords: Any) -> HistoryDistribution:
        """Return the proposal for one outbreak, as a distribution whose `log_prob` has a gradient in the weights.

        Args:
            graph: As for `reconstruct`.
            observations: As for `reconstruct`.
            **keywords: The keywords of `reconstruct` that describe the input, and `method`.
        """
        input_options, options = split_keywords(keywords, SamplingOptions)
        for name in sorted(keywords.keys() - vars(input_options).keys() - {"method"}):
            raise InputError(f"`{name}` is a setting of the sampler, which `build_proposal` does not run.")
        reading = resolve_model(read(graph, observations, input_options), options)
        target = Target.from_problem(reading.problem, options.method, labels=reading.labels)
        coefficients = self._run_forward(target, reading.attributes)
        return HistoryDistribution(
            target.data, target.mask, coefficients, reading.labels, reading.problem.evidence.immune
        )

    def compute_coefficients(self, target: Target, attributes: GraphAttributes | None) -> np.ndarray:
        """Return the output of `forward` in evaluation mode, with a row for the sink, for the sampler."""
        modes = {module: module.training for module in self.modules()}
        try:
            with torch.no_grad():
                coefficients = self.eval()._run_forward(target, attributes)
        finally:
            for module, mode in modes.items():
                module.training = mode
        return np.concatenate([coefficients.float().nan_to_num(0, 0, 0).cpu().numpy(), build_uniform_coefficients(1)])

    def loss(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """Minus log Q of the batch's histories, over the number of nodes that may be infected."""
        return -compute_choice_log_probabilities(coefficients, batch.row, batch.basis, batch.yes).sum() / len(batch.x)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        coefficients, estimator_loss, log_weights = self._heads(batch, "train")
        loss = self.loss(batch, coefficients)
        self._log_scalar("train/loss", loss, batch_size=len(batch.x), prog_bar=True)
        loss = loss + estimator_loss
        if log_weights is None:
            if "cell_node" in batch:
                raise InputError("Training on `histories` or a `simulator` needs the data module, not only its loader.")
            return loss
        # This has the gradient of the records' likelihood, whose own value no chain can give.
        slopes = self._compute_record_gradient(batch, log_weights)
        return loss + ((log_weights - log_weights.detach()) * slopes).sum() / len(batch.x)

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, Any]:
        return self._evaluate(batch, "val")

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, Any]:
        return self._evaluate(batch, "test")

    def on_validation_epoch_end(self) -> None:
        scores = self.scorer.compute_and_reset()
        if scores.gain is not None and self.network.correction is not None and self.trainer.state.fn == "fit":
            self.network.correction.trusted.fill_(self.trainer.strategy.broadcast(scores.gain > 0))
        self._log_scores(scores, "val")

    def on_test_epoch_end(self) -> None:
        self._log_scores(self.scorer.compute_and_reset(), "test")

    def on_predict_start(self) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if data is None:
            raise InputError("`predict` needs the data module, not only its loader.")
        device = str(self.device) if self.device.type == "cuda" else "cpu"
        options = data.get_sampling_options(checkpoint=self, device=device)
        self._series = [MultiOutbreakRunner(outbreaks, options) for outbreaks in data.read_outbreaks()]

    @torch.compiler.disable
    def predict_step(self, indices: tuple[int, int], batch_index: int) -> tuple[Any, Reconstruction]:
        """Return one outbreak as `reconstruct_many` yields it. With a list of graphs, its label is (graph, label)."""
        graph_index, outbreak_index = indices
        series = self._series[graph_index]
        label = series.outbreaks.labels[outbreak_index]
        has_graph_list = self.trainer.datamodule.has_graph_list  # type: ignore[attr-defined]
        return (graph_index, label) if has_graph_list else label, series.solve(outbreak_index)

    def on_predict_end(self) -> None:
        del self._series

    def _embed_batch(self, batch: Batch) -> Tensor:
        return self.network.embed(batch.x, batch.edge_index, batch.edge_attr, batch.batch, batch.attributes)

    def _run_forward(self, target: Target, attributes: GraphAttributes | None) -> Tensor:
        if target.data.size == 1:  # No node can be infected.
            return torch.zeros(0, 2, BASIS_SIZE, device=self.device)
        return self(build_input_batch(target, attributes).to(self.device))

    def _heads(self, batch: Batch, stage: str) -> tuple[Tensor, Tensor | float, Tensor | None]:
        """Return the proposal's coefficients, the estimator's loss, and the log-weights of records' cells."""
        batch.embedding = None
        coefficients = self(batch)
        embedding = batch.embedding if "embedding" in batch else self._embed_batch(batch)  # An override may set none.
        correction = self.network.correction
        estimator_loss = self._estimator_loss(batch, embedding, stage)
        if correction is None or "cell_node" not in batch:
            return coefficients, estimator_loss, None
        states = correction.node_states(embedding, batch.x, batch.coded)
        return coefficients, estimator_loss, correction(states, batch.cell_node, batch.cell_features)

    def _estimator_loss(self, batch: Batch, embedding: Tensor, stage: str) -> Tensor | float:
        if (estimator := self.network.estimator) is None:
            return 0.0
        rates = compute_rate_loss(estimator.rates(embedding, batch.x, batch.batch), batch.log_hazards)
        times = compute_time_loss(estimator.times(embedding, batch.x), batch.places) / len(batch.x)
        self._log_scalar(f"{stage}/rate_loss", rates, batch_size=batch.num_graphs, sync_dist=stage != "train")
        self._log_scalar(f"{stage}/time_loss", times, batch_size=len(batch.x), sync_dist=stage != "train")
        return RATE_WEIGHT * rates + TIME_WEIGHT * times

    @torch.compiler.disable
    def _compute_record_gradient(self, batch: Batch, log_weights: Tensor) -> Tensor:
        """Return the gradient of minus the records' log-likelihood in each of `log_weights`, and log its estimate."""
        parts = split_log_weights(batch, log_weights)
        results = map_examples(batch, lambda index: estimate_gradient(batch.examples[index], parts[index]))
        gradients, errors = zip(*results, strict=True)
        total = MarginalErrors(*np.sum(errors, axis=0))
        self._log_scalar("train/record_loss", total.log_loss / max(total.events, 1), batch_size=1)
        return torch.from_numpy(np.concatenate(gradients).astype(np.float32)).to(log_weights.device)

    def _evaluate(self, batch: Batch, stage: str) -> dict[str, Any]:
        """Return the last example and the proposal's draws for it."""
        coefficients, _, log_weights = self._heads(batch, stage)
        self._log_scalar(
            f"{stage}/loss", self.loss(batch, coefficients), batch_size=len(batch.x), prog_bar=True, sync_dist=True
        )
        return {"example": batch.examples[-1], "draws": self.scorer.update(batch, coefficients, log_weights)}

    def _log_scores(self, scores: EpochScores, stage: str) -> None:
        """Log an epoch's scores. Those of the user's answer go under "answer", which TensorBoard lists first."""
        is_corrected = self.network.correction is not None and bool(self.network.correction.trusted)
        answer = scores.paper or (scores.corrected if is_corrected else None) or scores.uncorrected
        values: dict[str, float | None] = {f"answer/{stage}_{name}": value for name, value in answer.items()}
        values |= {f"{stage}/{name}": value for name, value in scores.proposal.items()}
        values[f"{stage}/acceptance"] = scores.acceptance
        values[f"{stage}/default_error"] = (scores.corrected or scores.uncorrected)["error"]
        values[f"{stage}/uncorrected_error"] = scores.uncorrected["error"] if scores.corrected else None
        values[f"{stage}/gain"] = scores.gain
        for name, value in values.items():
            if value is not None:
                self._log_scalar(name, value, sync_dist=True)
        for logger in self.loggers:
            if scores.corrected and isinstance(logger, TensorBoardLogger):  # Each is a run, so they share one chart.
                errors = {"corrected": scores.corrected["error"], "uncorrected": scores.uncorrected["error"]}
                logger.experiment.add_scalars(f"answer/{stage}_error", errors, max(self.global_step - 1, 0))

    @torch.compiler.disable
    def _log_scalar(self, name: str, value: Tensor | float, **settings: Any) -> None:
        self.log(name, torch.as_tensor(value, dtype=torch.float32, device=self.device), **settings)

    def configure_optimizers(self) -> Any:
        rate, correction = self.hparams["learning_rate"], self.network.correction
        correction_weights = set() if correction is None else set(correction.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [each for each in self.parameters() if each not in correction_weights]}
        ]
        if correction is not None:
            groups.append({"params": [*correction.parameters()], "lr": min(CORRECTION_PACE * rate, FASTEST_CORRECTION)})
        optimiser = torch.optim.AdamW(groups, rate, (0.9, 0.98), foreach=True)
        steps = min(self.trainer.estimated_stepping_batches, 1e9)

        def schedule(step: int) -> float:
            return min((step + 1) / min(100, steps / 10 + 1), 0.51 + 0.49 * math.cos(math.pi * min(step / steps, 1)))

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, schedule)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self.log("train/gradient_norm", grad_norm(self, 2)["grad_2.0_norm_total"], batch_size=1)
            self.log("train/learning_rate", optimizer.param_groups[0]["lr"], batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[METADATA_KEY] = build_metadata(self.network) | {"overrides_forward": self.overrides_forward}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        validate_metadata(checkpoint, "This file")
        if self.network.architecture and not checkpoint[METADATA_KEY]["architecture"]:
            raise InputError("This file holds your own network's weights. Pass an instance of it as `network`.")
        build_optional_heads(self.network, checkpoint[METADATA_KEY])


def _describe_network(network: ProposalNetwork) -> dict[str, Any]:
    """Return the hyperparameters that apply to `network`: the built-in GNN's sizes, or a custom one's inputs."""
    if network.architecture:
        return dict(network.architecture)
    widths = zip(("node_attr_width", "edge_attr_width"), network.attribute_widths, strict=True)
    return {name: width for name, width in widths if width}


def _add_stamp(module: ProposalModule, state_dict: dict[str, Any], *_: Any) -> None:
    state_dict[METADATA_KEY] = build_metadata(module.network)
