"""What the search box finds: patients, plans, machines, the menu's pages and the manual's headings."""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import Q

from apps.accounts.models import User
from apps.imaging.models import Patient
from apps.machines.models import Machine
from apps.manual import pages as manual
from apps.plans.selectors import plans_matching
from apps.review import patients, selectors
from apps.review.models import Review
from qaplatform.navigation import entries_for

MAX_CHARACTERS = 200
MAX_SHOWN = 15


@dataclass(frozen=True)
class Place:
    """A page of the site, or a heading of the manual."""

    within: str
    label: str
    url: str


class Search:
    """Whatever holds every word. Each list has one row more than is shown when there are more."""

    def __init__(self, text: str, user: User) -> None:
        self.text, self.user = text.replace("\0", "")[:MAX_CHARACTERS].strip(), user
        self.words = patients.words_of(self.text)

    @cached_property
    def patients(self) -> list[Patient]:
        if not self.words:
            return []
        is_exact = Q(key=Patient.key_for(self.text))
        found = patients.listed().filter(patients.named(self.text)).alias(is_exact=is_exact)
        return list(found.order_by("-is_exact", "-id")[: MAX_SHOWN + 1])

    @cached_property
    def reviews(self) -> list[Review]:
        if not self.words:
            return []
        newest = plans_matching(" ".join(self.words)).filter(review__isnull=False).order_by("-pk")
        ids = list(newest.values_list("pk", flat=True)[: MAX_SHOWN + 1])
        return list(selectors.reviews().filter(plan__in=ids).order_by("-plan_id"))

    def _holds_every_word(self, text: str) -> bool:
        return bool(self.words) and all(word.casefold() in text.casefold() for word in self.words)

    @cached_property
    def machines(self) -> list[Machine]:
        return [one for one in Machine.objects.all() if self._holds_every_word(f"{one.name} {one.serial}")]

    @cached_property
    def places(self) -> list[Place]:
        places = [Place(entry.section, entry.label, entry.url) for entry in entries_for(self.user)]
        for page in map(manual.page, manual.sources()):
            places.append(Place("Manual", page.title, page.url))
            places += [Place(f"Manual: {page.title}", one.text, one.url) for one in page.headings]
        return [place for place in places if self._holds_every_word(place.label)][:MAX_SHOWN]
