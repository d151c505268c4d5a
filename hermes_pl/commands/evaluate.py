"""`hermes-pl evaluate`."""

from typing import Any

from hermes_pl.commands.parser import Parser

LINES = {
    "f1": "Estimates: F1 {f1:.4f}, NRMSE {nrmse:.4f}",
    "history_f1": "History:   F1 {history_f1:.4f}, NRMSE {history_nrmse:.4f}",
    "source_auc": "Sources:   AUC {source_auc:.4f}, precision {source_precision:.4f}",
    "infector_accuracy": "Infectors: accuracy {infector_accuracy:.4f}",
}


def add_arguments(parser: Parser) -> None:
    parser.add("result", str, "A folder that infer wrote, or any table of predicted times.", required=True)
    parser.add(
        "truth", str, "A table of node, infected, and perhaps recovered and infector; blank for never.", required=True
    )
    parser.add("nodes", str | None, "A file with the labels of the nodes to score. By default all.")
    for name, default in (("start", "0"), ("end", "the last true event"), ("step", "1, or a day")):
        parser.add(name, int | float | str | None, f"For a table of predictions. By default {default}.")


def run(**keywords: Any) -> None:
    from hermes_pl.synthetic.evaluation import evaluate

    found = evaluate(**keywords)
    print("\n".join(line.format(**found) for name, line in LINES.items() if name in found))
