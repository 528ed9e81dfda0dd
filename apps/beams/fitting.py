"""The jobs that fit a beam to stored scans, and hold beams against other scans."""

from django.db import transaction

from apps.beams import sources
from apps.beams.cards import Origin, bundle_for
from apps.beams.evidence import BeamEvidence, measured_sets
from apps.beams.models import ScanComparison
from apps.beams.options import FitRequest
from apps.jobs.handlers import Context, Pause
from apps.registry.models import Task
from apps.registry.selectors import versions
from apps.registry.services import lock_task, recheck_models
from apps.scans.models import ScanSet
from apps.scans.selectors import catalogue
from ml_engine.beams.model import nominal_mv
from ml_engine.bundles import Bundle
from ml_engine.commissioning.procedure import commission, validate
from ml_engine.progress import Progress


def fit_beam(request: FitRequest, progress: Progress) -> Bundle:
    rows = sources.scans_as_they_were(request.sets)
    days = measured_sets().filter(pk__in=dict(request.sets)).values_list("dated", flat=True)
    result = commission(sources.files_of(rows), request.inputs, catalogue(), progress)
    energies = (None, nominal_mv(request.inputs.energy))
    origin = Origin(
        request.machine,
        min(days),
        request.sets,
        tuple(row.pk for row in rows if row.facts.energy in energies),
        request.factor_table if result.validation.factors else None,
        request.inputs.by_leaves,
        result.notes,
        result.left_out,
    )
    return bundle_for(result.beam, result.validation, result.overlays, origin)


def compare_beams(context: Context) -> int:
    """Make every comparison that a beam still lacks, and return how many. One that disagrees suspends its beam."""
    made = 0
    for version in versions(Task.BEAM):
        while due := [one for one in BeamEvidence(version).other_scans if not one.comparison]:
            if made and context.should_pause():
                raise Pause
            context.report(0, f"Comparing {version} with “{due[0].scan_set}”")
            _compare(BeamEvidence(version), due[0].scan_set)
            made += 1
    return made


def _compare(evidence: BeamEvidence, scan_set: ScanSet) -> None:
    factors = sources.given_factors(sources.factor_table([scan_set], evidence.beam.energy), insist=False)
    files = sources.files_of(sources.scans_of([scan_set]))
    validation, problems = validate(evidence.beam, files, factors, evidence.origin.by_leaves, catalogue())
    with transaction.atomic():
        lock_task(Task.BEAM)
        ScanComparison.objects.get_or_create(
            version=evidence.version,
            scan_set=scan_set,
            revision=scan_set.revision,
            defaults={"validation": validation, "problem": " ".join(problems)},
        )
        recheck_models(Task.BEAM)
