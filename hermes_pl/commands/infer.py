"""`hermes-pl infer`."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hermes_pl.commands.inputs import find_own_modules, inputs, known_case
from hermes_pl.commands.parser import Parser
from hermes_pl.commands.signals import defer_interrupts, interrupt_on_sigterm
from hermes_pl.errors import InputError
from hermes_pl.options import InputOptions, SamplingOptions, split_keywords
from hermes_pl.results.manifest import REPORT, list_replaceable_files, read_verified_summary
from hermes_pl.results.overview import INDEX, build_overview_row, validate_overview_directory, write_overview
from hermes_pl.system.atomic import require_writable

if TYPE_CHECKING:
    from hermes_pl.io import Reading
    from hermes_pl.multi_outbreak import MultiOutbreakRunner
    from hermes_pl.reconstruction import Reconstruction
    from hermes_pl.synthetic.cases import Case


def add_arguments(parser: Parser) -> None:
    parser.add_input()
    parser.add("out", str | None, "The folder for the result. Each of several outbreaks gets a folder inside it.")
    parser.add("report", bool, "Write report.html.", True)
    parser.add_fields(InputOptions)
    parser.add_fields(SamplingOptions, without=("moves",))


def run(
    report: bool,
    graph: str | None = None,
    observations: str | None = None,
    dataset: str | None = None,
    out: str | None = None,
    **keywords: Any,
) -> None:
    _, options = split_keywords(keywords, SamplingOptions)
    options = replace(options, distributed=options.distributed or "TORCHELASTIC_RUN_ID" in os.environ)
    if out:
        list_replaceable_files(Path(out))
    if options.log_dir:
        require_writable(options.log_dir, "The traces")
    find_own_modules(options.network)
    case = known_case(graph, observations, dataset)
    given = inputs(case, graph, observations, keywords)

    from hermes_pl.io import read_many

    outbreaks = read_many(given.pop("graph"), given.pop("observations"), split_keywords(given, SamplingOptions)[0])

    from hermes_pl.multi_outbreak import MultiOutbreakRunner  # torch loads once the files have proved good

    job = _Job(MultiOutbreakRunner(outbreaks, options), Path(out) if out else None, report, case)
    with interrupt_on_sigterm():
        if outbreaks.labels == [None]:
            job.finish(job.series.solve(0), job.out, "")
        else:
            job.run_many()


@dataclass
class _Job:
    series: MultiOutbreakRunner
    out: Path | None
    report: bool
    case: Case | None
    script: Path | None = None  # Plotly, which the reports of many outbreaks share
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)  # of the overview, by outbreak

    def run_many(self) -> None:
        series, folders = self.series, self._folders()
        if self.out and self.report:
            from hermes_pl.report import write_script

            self.script = write_script(self.out)
        try:
            for number in series.local_outbreak_indices:
                self._run_one(number, folders[number])
        except KeyboardInterrupt:
            if series.ranks.size == 1 and self.out and self.rows:
                self._write_overview(self.rows, self.out)
            raise
        rows = {number: row for rank in series.ranks.all_gather(self.rows) for number, row in rank.items()}
        if self.out and series.ranks.rank == 0:
            print(f"\nAll {len(rows):,} outbreaks: {self._write_overview(rows, self.out)}")

    def _write_overview(self, rows: dict[int, dict[str, Any]], out: Path) -> str:
        from hermes_pl.multi_outbreak import format_directory_name
        from hermes_pl.report.index import write_index

        numbers = sorted(rows)
        ordered, folders = (
            [rows[k] for k in numbers],
            [format_directory_name(self.series.outbreaks.labels[k]) for k in numbers],
        )
        if self.report:
            return f"{write_index(ordered, folders, out)} and {write_overview(ordered, out)}"
        (out / INDEX).unlink(missing_ok=True)  # an earlier run's would no longer hold
        return str(write_overview(ordered, out))

    def finish(self, result: Reconstruction, folder: Path | None, heading: str) -> None:
        from hermes_pl.synthetic.evaluation import evaluate

        if not self.series.leads:
            return
        try:
            with defer_interrupts():
                saved = result.save(folder, self.report, self.script) if folder else None
        finally:  # a full disk does not take the findings with it
            print(heading + str(result))
        if self.case is not None:
            print("Against the true history: F1 {f1:.4f}, NRMSE {nrmse:.4f}".format(**evaluate(result, self.case)))
        if saved != folder:
            print(f"{folder} keeps its complete result. This one was saved to {saved}")
        elif saved:
            print(f"Saved to {saved}")
        elif self.case is None:
            print("Nothing was saved: add --out FOLDER.")
        if result.posterior.cut_short:
            raise KeyboardInterrupt

    def _run_one(self, number: int, folder: Path | None) -> None:
        label, reading = self.series.outbreaks.labels[number], self.series.outbreaks[number]
        if folder and (summary := self._finished(number, reading, folder)):
            if self.series.leads:
                print(f"Outbreak {label!r} is finished already: {folder}")
        else:
            result = self.series.solve(number, reading)
            self.finish(result, folder, f"\nOutbreak {label!r}\n")
            summary = result.summary
        self.rows[number] = build_overview_row(label, summary)

    def _folders(self) -> list[Path | None]:
        """Each outbreak's, all checked before any work is done."""
        from hermes_pl.multi_outbreak import format_directory_name

        labels = self.series.outbreaks.labels
        if self.out is None:
            return [None] * len(labels)
        validate_overview_directory(self.out)
        folders, used = [self.out / format_directory_name(label) for label in labels], dict[str, Path]()
        for folder in folders:
            list_replaceable_files(folder)
            twin = used.setdefault(folder.name.casefold(), folder)
            if twin is not folder:
                twin.mkdir(parents=True, exist_ok=True)
                if folder.exists() and folder.samefile(twin):
                    raise InputError(f"Outbreaks {twin.name!r} and {folder.name!r} would share a folder. Rename one.")
        return [*folders]

    def _finished(self, number: int, reading: Reading, folder: Path) -> dict[str, Any] | None:
        """The summary, if a run of this very input and these settings has left, undamaged, all that is wanted now."""
        from hermes_pl.pipeline import get_requested_settings

        options, wanted = self.series.get_options(number), self.series.get_shared_priors(number)
        summary = read_verified_summary(folder)
        if summary is None or summary["diagnostics"]["cut_short"] or (self.report and REPORT not in summary["files"]):
            return None
        if options.log_dir and not any(Path(options.log_dir).rglob("events.out.tfevents*")):
            return None
        settings = summary["settings"]
        same = settings["input"] == reading.fingerprint and settings["asked"] == get_requested_settings(options, wanted)
        return summary if same else None
