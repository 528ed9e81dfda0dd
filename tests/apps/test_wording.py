"""Pages say what is so, and offer only what means something."""

from dataclasses import replace

import pytest
from django.urls import reverse

from apps.accounts.models import User
from apps.core.access import Role
from apps.receiver.models import Listener
from apps.registry import services
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.selectors import bundle_of
from ml_engine.errors import InputError


@pytest.fixture
def shipped(db):
    services.register_shipped()
    return ModelVersion.objects.filter(shipped=True)


def test_a_receiver_that_is_on_without_a_sender_says_that_it_waits(client, db):
    client.force_login(User.objects.create(username="root", roles=[Role.ADMINISTRATOR]))
    assert " Off</span>" in client.get(reverse("receiver:settings")).text
    Listener.objects.create(enabled=True)
    page = client.get(reverse("receiver:settings")).text
    assert " On</span> It waits for a sender" in page
    assert " Off</span>" not in page


def test_a_range_of_one_energy_is_shown_as_that_energy(physicist_client, shipped):
    bundle = bundle_of(shipped.filter(task=Task.DECONVOLUTION).first())
    ranges = bundle.card.input_ranges | {"energy": [6, 6], "depth_mm": [15, 100]}
    version = services.register(replace(bundle, card=replace(bundle.card, input_ranges=ranges)))
    page = physicist_client.get(version.get_absolute_url()).text
    assert ">6 MV<" in page
    assert ">15 to 100 mm<" in page


@pytest.mark.parametrize("task", [Task.GPR, Task.DECONVOLUTION, Task.DOSE])
def test_only_a_clinics_passing_rate_model_runs_in_shadow(physicist, physicist_client, shipped, task):
    version = shipped.filter(task=task).first()
    page = physicist_client.get(reverse("registry:move", args=[version.pk])).text
    assert 'value="retired"' in page
    assert 'value="shadow"' not in page
    with pytest.raises(InputError, match="cannot be in shadow"):
        services.move(physicist, version, ModelStatus.SHADOW, "Try it")
