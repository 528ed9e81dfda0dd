"""List the beams of DICOM RT Plans, with complexity and predicted passing rates."""

from argparse import Namespace
from collections.abc import Iterator

from qaplatform.commands.inspect_log import describe_rates
from qaplatform.console import Report, add_file_arguments, report_files

add_arguments = add_file_arguments


def run(args: Namespace) -> int:
    from ml_engine.formats import read_plan
    from ml_engine.reports import plan_report

    return report_files(args, lambda path: plan_report(read_plan(path)), _describe, {"beams": []})


def _describe(report: Report) -> Iterator[str]:
    from ml_engine.delivery.technique import TECHNIQUES

    yield from report["notes"]
    if report["verifies"] or report["intent"] == "VERIFICATION":
        yield f"A verification copy of {' and '.join(report['verifies']) or 'a plan that it does not name'}"
    for beam in report["beams"]:
        metrics = beam["complexity"]
        facts = [TECHNIQUES[beam["technique"]], beam["energy"], *beam["modifiers"], f"{beam['mu']:.1f} MU"]
        facts += [f"MCS {metrics['mcs']:.2f}", f"mean gap {metrics['mean_gap_mm']:.0f} mm"]
        yield f"Beam {beam['number']} ({beam['name'] or 'unnamed'}): {', '.join(filter(None, facts))}"
        for group in beam["fraction_groups"] if len(beam["fraction_groups"]) > 1 else ():
            fractions = group["fractions"] or "an unstated number of"
            yield f"  Fraction group {group['fraction_group']}: {group['mu']:.1f} MU in {fractions} fractions"
        yield from describe_rates(beam["predicted_gpr"])
