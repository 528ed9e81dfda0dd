"""What holds for every kind of model."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.jobs.handlers import HANDLERS
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.registry import selectors, services, tasks
from apps.registry.kinds import KINDS, ModelKind, RunOptions, Table
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.scopes import Scope, Use
from apps.registry.signals import model_added, status_changed, warning_raised
from apps.registry.training import checkpoints_of, start_run, trainer
from ml_engine.bundles import Bundle, Card
from ml_engine.errors import InputError
from tests.pages import open_form
from tests.support import PASSWORD


class BeamOptions(RunOptions):
    energy: str

    def facts(self):
        return [("Energy", self.energy)]


def beam_bundle(name):
    return Bundle(Card("beam", name, "A fourth kind, for tests.", simulated=False), {})


@pytest.fixture
def beams(db, monkeypatch):
    """All that a new kind of model has to write. It takes the real beam kind's place, and nobody hears of it."""
    for table, key in ((KINDS, "beam"), (HANDLERS, "beams.fit")):
        monkeypatch.setitem(table, key, table[key])
    for signal in (model_added, status_changed):
        monkeypatch.setattr(signal, "receivers", [])

    class BeamModel(ModelKind, task="beam"):
        options, title, signing_allows = BeamOptions, "a beam model", "It may verify plans."

        def retiring_means(self):
            return "It verifies no more plans."

        def uses_by_status(self):
            return {ModelStatus.COMMISSIONED: f"It verifies plans of: {self.version.scope}."}

        def choices(self):
            return {"machines": dict(Machine.objects.values_list("pk", "name")), "energies": {"6X": "6X"}}

        def tables(self):
            return [Table("Against the scans", ["Field", "Gamma (%)"], [["<b>100 mm", 99.1]])]

    @trainer("beam", "beams.fit", "Fit a beam model")
    def fit(work):
        (work.checkpoints / "half").write_text("done")
        return beam_bundle(work.run.options.energy)

    return BeamModel


@pytest.fixture
def sign(physicist, beams):
    def sign(version, *machines):
        version = services.register(beam_bundle(version)) if isinstance(version, str) else version
        scope = Scope(machines=[one.pk for one in machines], energies=["6X"])
        services.commission(physicist, version, scope, "It agrees.", seen=selectors.evidence_of(version))
        return version

    return sign


def in_force(machine):
    return selectors.Signatures(ModelVersion.objects.filter(task="beam")).in_force(
        Use(machine.pk, energy="6X")
    )


def test_a_new_kind_is_trained_validated_and_signed(beams, physicist, physicist_client, machine, run_jobs):
    run = start_run(physicist, "beam", BeamOptions(energy="6X"))
    run_jobs()
    run.refresh_from_db()
    url = run.version.get_absolute_url()
    assert url in physicist_client.get(run.get_absolute_url()).text and not checkpoints_of(run.pk).exists()
    form = open_form(physicist_client, url, "Sign and commission")
    page = form.submit(machines=machine.pk, energies="6X", reason="Good", password=PASSWORD, follow=True)
    assert "It verifies plans of: Linac 1, 6X." in page.text and "&lt;b&gt;100 mm" in page.text
    assert physicist_client.get(f"{url}report/").content.startswith(b"%PDF")
    assert in_force(machine) == [run.version]


@pytest.mark.parametrize(
    "scope", [{"energies": ["10X"]}, {"energies": []}, {"machines": [0]}, {"sites": ["Lung"]}]
)
def test_a_scope_is_within_what_the_kind_offers(beams, physicist, machine, scope):
    version = services.register(beam_bundle("One"))
    scope = Scope(**{"machines": [machine.pk], "energies": ["6X"]} | scope)
    with pytest.raises(InputError, match=r"among those|not signed for sites"):
        services.commission(physicist, version, scope, "Why", seen=selectors.evidence_of(version))


def test_a_doubt_ends_only_where_someone_signs(sign, physicist, physicist_client, machine):
    other = Machine.objects.create(name="Linac 2")
    older, newer = sign("Older", machine, other), sign("Newer", machine, other)
    assert in_force(machine) == [newer, older]
    stale = open_form(physicist_client, older.get_absolute_url(), "Sign and commission")
    services.move(physicist, newer, ModelStatus.SUSPENDED, "In doubt")
    assert "evidence has changed" in stale.submit(reason="Blind to it", password=PASSWORD).text
    with pytest.raises(InputError, match="cannot be in shadow"):
        services.move(physicist, newer, ModelStatus.SHADOW, "Try it")
    services.move(physicist, newer, ModelStatus.RETIRED, "Enough")
    assert in_force(machine) == []
    assert services.next_statuses(newer) == {ModelStatus.SUSPENDED}
    assert f"Model {newer} was suspended" in physicist_client.get(older.get_absolute_url()).text

    services.move(physicist, newer, ModelStatus.SUSPENDED, "Brought back")
    sign(newer, machine)
    assert (in_force(machine), in_force(other)) == ([newer], [])
    assert selectors.is_doubted_for(newer, Use(other.pk, energy="6X"))
    sign(older, other)
    assert (in_force(machine), in_force(other)) == ([newer], [older])


def test_a_model_retired_without_doubt_gives_way_and_comes_back_unsigned(sign, physicist, machine):
    older, newer = sign("Older", machine), sign("Newer", machine)
    services.move(physicist, newer, ModelStatus.RETIRED, "Not needed")
    services.move(physicist, newer, ModelStatus.TRAINED, "A slip")
    assert in_force(machine) == [older]


def test_retiring_does_not_outrun_a_doubt_that_is_yet_to_be_raised(sign, beams, physicist, machine):
    sign("Older", machine)
    newer = sign("Newer", machine)
    beams.doubts = lambda _: ["It drifts."]
    services.move(physicist, newer, ModelStatus.RETIRED, "Quickly")
    assert newer.status == ModelStatus.RETIRED and in_force(machine) == []


def test_a_warning_is_announced_once_and_a_doubt_outlives_its_cause(sign, beams, machine):
    version, heard = sign("One", machine), []
    warning_raised.connect(listen := lambda text, **_: heard.append(text))
    beams.warnings = lambda _: ["One miss."]
    services.recheck_models("beam")
    services.recheck_models("beam")
    warning_raised.disconnect(listen)
    assert heard == ["One miss."] and in_force(machine) == [version]
    assert selectors.announcements()[0].text.endswith("is still in use. One miss.")
    beams.doubts = lambda _: ["It drifts."]
    services.recheck_models("beam")
    assert "is suspended. It drifts. The doubt ends only when" in selectors.announcements()[0].text
    beams.doubts = beams.warnings = lambda _: []
    services.recheck_models("beam")
    assert "has since been corrected" in selectors.announcements()[0].text and in_force(machine) == []


def test_signed_models_are_watched_once_a_day(sign, machine, run_jobs, monkeypatch):
    sign("One", machine)
    for _ in range(2):
        tasks.watch_daily()
    run_jobs()
    tasks.watch_daily()
    assert Job.objects.count() == 1
    tomorrow = timezone.now() + timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: tomorrow)
    tasks.watch_daily()
    assert Job.objects.count() == 2


def test_every_shipped_model_has_its_page_and_its_pdf(physicist_client):
    by_task = {version.task: version for version in ModelVersion.objects.all()}
    assert set(by_task) == set(Task.values) - {Task.BEAM}
    for version in {*by_task.values(), *ModelVersion.objects.filter(task=Task.DOSE)}:
        page = physicist_client.get(url := version.get_absolute_url()).text
        assert ("trained on simulated data" in page) == (version.task != Task.DOSE)
        assert "Sign and commission" not in page
        assert physicist_client.get(f"{url}report/").content.startswith(b"%PDF")
