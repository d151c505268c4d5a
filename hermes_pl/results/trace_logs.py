"""Export of a run's traces to TensorBoard."""

from torch.utils.tensorboard import SummaryWriter

from hermes_pl.results.result import Result


def log_traces(result: Result, log_directory: str) -> None:
    """Log the mean, minimum and maximum over chains of each trace after warm-up.

    The three are separate TensorBoard runs so that they appear in one chart. Move diagnostics go to the run "mean".
    """
    posterior = result.posterior
    for run_name, reduction in (("mean", "mean"), ("lowest", "min"), ("highest", "max")):
        with SummaryWriter(f"{log_directory}/{run_name}", purge_step=0) as writer:
            for name, values in result.traces.items():
                for iteration, value in zip(
                    posterior.traces.iterations, getattr(values, reduction)(axis=0), strict=True
                ):
                    writer.add_scalar(f"chains/{name}", value, iteration)
            for (move, name), rows in posterior.moves.items() if run_name == "mean" else ():
                for iteration, value in rows:
                    writer.add_scalar(f"{name}/{move}", value, int(iteration))
