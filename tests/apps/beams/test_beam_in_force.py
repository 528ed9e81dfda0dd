"""Which beam calculates a linac's plans, and what takes its signature away."""

from dataclasses import replace
from datetime import timedelta

import pytest

from apps.beams.overview import linac_beams
from apps.beams.selectors import beam_in_force
from apps.beams.signals import dose_basis_changed
from apps.machines.models import Machine
from apps.machines.selectors import today
from apps.machines.services import record_service, save_machine
from apps.registry import services as registry
from apps.registry.kinds import kind_of
from apps.registry.models import ModelStatus
from apps.registry.selectors import announcements
from apps.scans.services import import_scan_file
from ml_engine.beams.shipped import shipped_beam
from ml_engine.commissioning.results import Validation
from ml_engine.errors import InputError
from ml_engine.formats.scans import write_scans
from tests.apps.beams.signed import curves, fitted_beam, sign, signed_beam
from tests.engine.commissioning.tank import calculated_scans, depth_dose

DAY = timedelta(days=1)


def state(machine, energy="6X", mlc="millennium120"):
    found = beam_in_force(machine.pk, energy, mlc)
    return found.state, found.version


def test_only_a_signed_beam_of_that_linac_energy_and_mlc_verifies(physicist, machine, twin):
    version = fitted_beam(machine, shipped_beam("6X", machine.mlc).with_leaves(gap_mm=2.2))
    assert state(machine) == ("generic", None) and linac_beams()[0].unsigned == version
    generic = beam_in_force(machine.pk, "6X", machine.mlc)
    sign(physicist, version, machine)
    own = beam_in_force(machine.pk, "6X", "")
    assert (own.verifies, own.model.leaves.gap_mm, own.version) == (True, 2.2, version)
    assert not generic.verifies and own.key != generic.key
    assert state(twin) == state(machine, "10X") == state(machine, mlc="hd120") == ("generic", None)
    assert beam_in_force(None, "6X", machine.mlc).state == "generic"
    with pytest.raises(InputError, match="only photons"):
        beam_in_force(machine.pk, "9E", "")


def test_every_linac_that_gains_or_loses_a_beam_is_announced(physicist, machine, twin):
    heard = []
    dose_basis_changed.connect(listen := lambda machine_ids, energy, **_: heard.append((machine_ids, energy)))
    version = sign(physicist, fitted_beam(machine), machine, twin)
    assert state(twin) == ("commissioned", version)
    sign(physicist, version, machine)
    dose_basis_changed.disconnect(listen)
    assert heard == [([machine.pk, twin.pk], "6X")] * 2 and state(twin) == ("generic", None)


def test_a_doubt_outlasts_retirement_and_never_falls_back_to_an_older_beam(physicist, machine):
    signed_beam(physicist, machine)
    newer = signed_beam(physicist, machine, shipped_beam("6X", machine.mlc).with_leaves(gap_mm=2))
    for status in (ModelStatus.SUSPENDED, ModelStatus.RETIRED):
        registry.move(physicist, newer, status, "In doubt")
        assert state(machine) == ("suspended", newer)


@pytest.mark.parametrize(
    ("kind", "days_ago", "is_own", "suspends"),
    [
        ("mlc", 0, True, True),
        ("beam", 29, True, True),  # entered late, but after the scans
        ("beam", 31, True, False),
        ("mlc", -3, True, False),
        ("mlc", 0, False, False),
        ("output", 0, True, False),
    ],
)
def test_a_service_that_may_change_the_beam_suspends_it(
    physicist, machine, twin, kind, days_ago, is_own, suspends
):
    version = signed_beam(physicist, machine)
    record_service(physicist, machine if is_own else twin, kind, today() - days_ago * DAY, "Of Mrs Doe's day")
    assert state(machine)[0] == ("suspended" if suspends else "commissioned")
    if suspends:
        assert "had a service on" in announcements()[0].text and "Doe" not in announcements()[0].text
        sign(physicist, version, machine)
        registry.recheck_models("beam")
        assert state(machine)[0] == "commissioned"


def test_a_suspension_is_news_until_each_of_its_linacs_has_a_newer_beam(physicist, machine, twin):
    shared = sign(physicist, fitted_beam(machine), machine, twin)
    registry.move(physicist, shared, ModelStatus.SUSPENDED, "In doubt")
    for linac, announced in ((machine, 1), (twin, 0)):
        signed_beam(physicist, linac, shipped_beam("6X", linac.mlc))
        assert len(announcements()) == announced


def test_a_beam_is_for_one_mlc(physicist, machine):
    version = signed_beam(physicist, machine)
    with pytest.raises(InputError, match="Choose machines"):
        sign(physicist, version, machine, Machine.objects.create(name="Edge", mlc="hd120"))
    machine.mlc = "hd120"
    save_machine(physicist, machine)
    assert state(machine) == ("suspended", version)


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (curves(held_out_mm=None), "No scanned field size was held out"),
        (curves(tail_percent=6.1), "over twice the tolerance: tail 6.1%"),
        ((one for one in curves() if one.line == "depth"), "no whole profile"),
        ((one for one in curves() if one.line != "depth"), "no depth dose"),
    ],
)
def test_a_beam_without_sound_evidence_cannot_be_signed(physicist, machine, found, words):
    with pytest.raises(InputError, match=words):
        sign(physicist, fitted_beam(machine, validation=Validation(tuple(found))), machine)


def test_one_poor_scan_in_a_large_set_is_the_signers_to_weigh(physicist, machine):
    found = (*curves(range(30, 250, 10)), *curves([300], in_field_percent=4.4))
    version = sign(physicist, fitted_beam(machine, validation=Validation(found)), machine)
    assert "profile in the field 4.4%" in kind_of(version).cautions()[0]


def test_a_result_outside_its_tolerance_is_put_before_the_signer(machine):
    version = fitted_beam(machine, validation=Validation(tuple(curves(in_field_percent=2.4))))
    assert "outside their tolerances: profile in the field 2.4%" in kind_of(version).cautions()[0]


def test_newer_scans_that_disagree_suspend_it_until_still_newer_ones_agree(physicist, machine, scan):
    version = signed_beam(physicist, machine)
    scan(machine, "Before its own", today() - 40 * DAY, harder=0.06, count=1)
    scan(machine, "Annual", today() - 3 * DAY, count=1)
    assert state(machine)[0] == "commissioned"
    scan(machine, "Drifted", today() - 2 * DAY, harder=0.06, count=1)
    assert "“Drifted” of Linac 1 disagree with it: depth dose" in announcements()[0].text
    with pytest.raises(InputError, match="disagree"):
        sign(physicist, version, machine)
    scan(machine, "Put right", count=1)
    assert state(machine)[0] == "suspended"
    sign(physicist, version, machine)
    registry.recheck_models("beam")
    assert state(machine)[0] == "commissioned"


def test_newer_scans_that_cannot_be_compared_never_read_as_agreeing(physicist, machine, run_jobs):
    version, scans = signed_beam(physicist, machine), calculated_scans()
    too_wide = replace(scans[5], field_mm=(40, 40))
    import_scan_file(write_scans([scans[1], too_wide], "mcc"), "annual.mcc", machine=machine)
    run_jobs()
    assert (
        state(machine)[0] == "commissioned" and "mm wide where 38 mm is expected" in announcements()[0].text
    )
    assert kind_of(version).tables()[0].rows[0][1].text == "Not all compared"


def test_a_flattened_beams_scans_do_not_suspend_the_fff_beam(physicist, machine, scan):
    signed_beam(physicist, machine, shipped_beam("6FFF", machine.mlc))
    scan(machine, "Annual, 6 MV", count=1)
    assert state(machine, "6FFF")[0] == "commissioned"


def test_a_linac_shares_a_beam_only_if_its_own_scans_allow(physicist, machine, twin, scan, run_jobs):
    scan(twin, "Not matched", today() - 400 * DAY, harder=0.06, count=1)
    import_scan_file(write_scans([depth_dose(fff=True)], "mcc"), "newer, of another beam.mcc", machine=twin)
    run_jobs()
    version = fitted_beam(machine)
    with pytest.raises(InputError, match="yet to be compared"):
        sign(physicist, version, machine, twin)
    run_jobs()
    with pytest.raises(InputError, match="“Not matched” of Linac 2 disagree"):
        sign(physicist, version, machine, twin)
    assert sign(physicist, version, machine).status == "commissioned"
