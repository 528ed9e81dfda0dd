from django.urls import reverse

from tests.routes.site import PAGES, opens

opens("manual:contents", shows="Start here")


def page(site):
    assert "Today" in site.open("manual:page", "daily-use").text
    assert site.client.get(reverse("manual:page", args=["no-such-page"])).status_code == 404


def image(site):
    picture = site.open("manual:image", "today.webp")
    assert (picture["Content-Type"], picture.getvalue()[8:12]) == ("image/webp", b"WEBP")
    assert site.client.get(reverse("manual:image", args=[".."])).status_code == 404


PAGES += [("manual:page", page), ("manual:image", image)]
