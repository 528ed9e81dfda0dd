"""Makes an anatomy of a structure set and the CT slices that have arrived."""

import hashlib
from dataclasses import replace

import numpy as np
from django.db import transaction

from apps.files.services import read, store
from apps.imaging import selectors, services, volumes
from apps.imaging.models import LATE_SLICES, AnatomyFacts, DicomFile, StructureSet
from apps.imaging.pictures import pictures_of
from apps.imaging.signals import structure_set_read
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case
from ml_engine.formats.dicom_headers import Incomplete, slices_for
from ml_engine.formats.rtstruct import read_anatomy
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.roles import with_body

VOLUME_TOLERANCE = 0.03


@transaction.atomic
def assemble(pk: int) -> None:
    """Read a structure set and its CT into an anatomy, unless that is frozen. It can be repeated."""
    row = services.locked(pk)
    before, row.waiting, row.refusal = row.anatomy_id, "", ""
    try:
        if row.is_frozen:
            _note_late_slices(row)
        elif not row.file:
            _keep(row, read_case(read(row.archive_id or "")).anatomy, [])
        else:
            files = {file.header: file for file in selectors.possible_slices(row.file)}
            slices = [files[header] for header in slices_for(row.file.header, files)]
            if not row.facts or row.lacks_contours or row.facts.slices != [file.pk for file in slices]:
                _keep(row, _read(row.file, slices), slices)
    except InputError as error:
        row.waiting, row.refusal = (str(error), "") if isinstance(error, Incomplete) else ("", str(error))
        row.anatomy, row.facts = None, None
    # Arriving files may be changing its other columns.
    row.save(update_fields=["waiting", "refusal", "anatomy", "facts"])
    structure_set_read.send(StructureSet, structure_set=row, changed=row.anatomy_id != before)


def _read(structures: DicomFile, slices: list[DicomFile]) -> Anatomy:
    data = (read(file.original_id) for file in slices)
    return with_body(read_anatomy(read(structures.original_id), data, len(slices))[0])


def _keep(row: StructureSet, anatomy: Anatomy, slices: list[DicomFile]) -> None:
    row.anatomy = store(anatomy.to_bytes())
    row.facts = AnatomyFacts(
        grid=anatomy.grid,
        shown=volumes.shown_part(anatomy),
        position=anatomy.position,
        identity=anatomy.identity,
        notes=anatomy.notes,
        volumes_cc={region.name: anatomy.volume_cc(region) for region in anatomy.regions},
        ct_sha256=hashlib.sha256(anatomy.hu.data).hexdigest(),
        slices=[file.pk for file in slices],
        has_contours=any(region.contours for region in anatomy.regions),
        scanner=anatomy.scanner,
        pictures=store(pictures_of(anatomy)).sha256,
    )


def _note_late_slices(row: StructureSet) -> None:
    facts = row.known
    if row.file and LATE_SLICES not in facts.notes:
        series = DicomFile.objects.get(pk=facts.slices[0]).series_uid
        if selectors.possible_slices(row.file).filter(series_uid=series, pk__gt=max(facts.slices)).exists():
            row.facts = replace(facts, notes=(*facts.notes, LATE_SLICES))


def reading_differences(row: StructureSet) -> list[str]:
    """How today's readers would read its files differently, in sentences. It stores nothing.

    There are none once it has been read again, or if no result rests on it: then it is brought up to date.
    """
    if not (row.file and row.is_frozen) or row.is_replaced:
        return []
    stored = selectors.anatomy_of(row)
    try:
        today = _read(row.file, list(DicomFile.objects.filter(pk__in=row.known.slices)))
    except InputError as error:
        return [f"Its files are now refused: {error}."]
    if today.grid != stored.grid:
        return ["Its CT is now read onto another grid."]
    found = [] if np.array_equal(today.hu, stored.hu) else ["Its CT is now read with other Hounsfield units."]
    regions = {region.name: region for region in stored.regions}
    for region in today.regions:
        name, now_cc = region.name, today.volume_cc(region)
        if not (before := regions.pop(name, None)):
            found.append(f"{name} was left out, and is now read with {_cc(now_cc)}.")
            continue
        then_cc = stored.volume_cc(before)
        if before.box != region.box or not np.array_equal(before.inside, region.inside):
            found.append(
                f"{name} had {_cc(then_cc)} and now has {_cc(now_cc)}: some of its contours, such as interpolated "
                "ones, were left out or misplaced. Its histograms, and predictions that use it, are wrong."
            )
        elif abs(then_cc - now_cc) > VOLUME_TOLERANCE * now_cc:
            found.append(
                f"{name} was counted in voxels as {_cc(then_cc)}, but its contours enclose {_cc(now_cc)}."
            )
    for name in regions:
        causes = (note for note in today.notes if note.startswith(f"{name} was left out"))
        found.append(next(causes, f"{name} was left out.").replace(" was left out", " is no longer read", 1))
    return found


def _cc(volume_cc: float) -> str:
    return f"{volume_cc:,.{3 if volume_cc < 1 else 1}f} cm³"
