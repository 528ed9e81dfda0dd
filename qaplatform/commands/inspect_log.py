"""Check delivery logs: trajectory logs, Dynalogs or Elekta TRF files."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import Report, add_file_arguments, cause, report_files


def add_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--plan", type=Path, metavar="FILE", help="the RT Plan that the logs deliver")
    parser.add_argument(
        "--mlc",
        metavar="MODEL",
        help="a Dynalog's MLC, if no plan is given: millennium120 (assumed) or hd120",
    )


def run(args: Namespace) -> int:
    from ml_engine.delivery.mlc import identify_mlc, mlc_key
    from ml_engine.delivery.model import RTPlan
    from ml_engine.formats import read_log, read_plan
    from ml_engine.reports import log_report

    @cache
    def given_plan() -> RTPlan | None:
        try:
            return read_plan(args.plan) if args.plan else None
        except (InputError, OSError) as error:
            raise InputError(f"plan {args.plan.name}: {cause(error)}") from error

    def inspect(path: Path) -> Report:
        plan, mlc = given_plan(), args.mlc and mlc_key(args.mlc)
        if plan and not mlc:
            models = (
                identify_mlc([one.boundaries_mm for one in beam.delivery.layers]) for beam in plan.beams
            )
            mlc = "hd120" if "hd120" in models else None
        return log_report(read_log(path, mlc=mlc), plan)

    return report_files(args, inspect, _describe, {"kind": None, "fields": []})


def _describe(report: Report) -> Iterator[str]:
    from ml_engine.delivery.technique import TECHNIQUES

    yield from report["notes"]
    if report["kind"] == "imaging":
        yield f"Imaging, {report['imaging_mu']:.1f} MU: not checked"
    for field in report["fields"]:
        facts = [TECHNIQUES[field["technique"]]]
        facts.append("MU unknown" if field["delivered_mu"] is None else f"{field['delivered_mu']:.1f} MU")
        if field["leaf_rms_mm"] is not None:
            facts.append(f"worst leaf {field['leaf_rms_mm']:.2f} mm RMS")
        if field["log_gamma"] is not None:
            facts.append(f"log gamma {field['log_gamma']:.1f}% ({field['log_gamma_criteria']})")
        yield f"{field['name'] or 'Field'}: {', '.join(facts)}"
        if (link := field["link"]) and link["beam"] is not None:
            yield f"  Plan beam {link['beam']} ({link['status']}). {link['evidence']}"
        yield from (f"  {note}" for note in field["notes"])
        for finding in field["findings"]:
            yield f"  {'ACTION' if finding['level'] == 'action' else 'Review'}: {finding['message']}"
        if not field["findings"]:
            yield "  No findings"
        yield from describe_rates(field["predicted_gpr"])


def describe_rates(rates: dict[str, float] | None) -> Iterator[str]:
    if rates:
        listed = ", ".join(f"{rate:.1f}% at {criteria}" for criteria, rate in rates.items())
        yield f"  Predicted passing rate (simulated model, clears nothing): {listed}"
