from itertools import groupby
from types import SimpleNamespace

from django.db import migrations

from ml_engine.delivery.matching import same_geometry


def fit_in(words):
    if words.endswith("agree.") and " against " not in words:
        return "exact"
    return "remote" if words.endswith("differ.") or "nother plan UID" in words else "near"


def fill_candidates(apps, schema_editor):
    Candidate, FieldDetail = (apps.get_model("deliveries", name) for name in ("Candidate", "FieldDetail"))
    doubted = FieldDetail.objects.exclude(candidates=[]).exclude(field__link="linked", field__settled=False)
    Candidate.objects.bulk_create(
        (
            Candidate(field_id=pk, beam_id=beam, evidence=words, fit=fit_in(words))
            for pk, candidates in doubted.order_by("pk").values_list("pk", "candidates").iterator()
            for beam, words in candidates
        ),
        batch_size=1000,
    )


def fill_shapes(apps, schema_editor):
    Field, Shape = (apps.get_model("deliveries", name) for name in ("Field", "Shape"))
    unlinked = Field.objects.filter(beam=None).order_by("plan_id", "name", "log__stored_at", "pk")
    rows = unlinked.values_list("plan_id", "name", "pk", "whole", "detail__signature", "log__stored_at")
    for (plan_id, name), own in groupby(rows.iterator(), lambda row: row[:2]):
        shapes = []
        for _, _, pk, whole, signature, stored_at in own:
            for shape, members in shapes:
                pair = (SimpleNamespace(**one) for one in (signature, shape.signature))
                if same_geometry(*pair, both_whole=whole and shape.is_whole):
                    break
            else:
                shape = Shape(plan_id=plan_id, name=name, signature=signature, is_whole=whole, first_stored_at=stored_at)
                shapes.append((shape, members := []))
            if whole and not shape.is_whole:
                shape.signature, shape.is_whole = signature, True
            members.append(pk)
        for shape, members in shapes:
            shape.save()
            Field.objects.filter(pk__in=members).update(shape=shape)


class Migration(migrations.Migration):
    dependencies = [("deliveries", "0002_shapes_moves_and_candidates")]
    operations = [migrations.RunPython(fill_candidates), migrations.RunPython(fill_shapes)]
