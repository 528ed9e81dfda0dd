"""What Today says about the policy and about treatment records."""

from typing import Any

from django.template.defaultfilters import pluralize
from django.urls import reverse

from apps.dashboard.completeness import Notice
from apps.machines.selectors import today
from apps.plans.treatment_records import IS_NEWS_FOR, lately_without_a_plan
from apps.policy.models import Policy
from apps.review.selectors import worklist


def no_policy(**_: Any) -> list[Notice]:
    if Policy.objects.exists() or not worklist().exists():
        return []
    words = "No policy is signed, so every plan waits for a physicist. Read the one that is offered."
    return [Notice(words, reverse("policy:current"), "info", is_gap=False)]


def records_without_a_plan(**_: Any) -> list[Notice]:
    if not (count := lately_without_a_plan().values("plan_uid").distinct().count()):
        return []
    words = (
        f"Treatment records name {count} plan{pluralize(count)} for which no RT Plan and no log has arrived."
    )
    page = reverse("policy:records", query={"has_plan": "false", "since": today() - IS_NEWS_FOR})
    return [Notice(words, page, "warn", is_gap=False)]
