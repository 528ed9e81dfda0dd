from django.test import Client

from apps.accounts.lockout import locked_out_ids
from apps.accounts.models import User
from tests.routes.site import opens, submits
from tests.support import PASSWORD

NEW_PASSWORD = "another long password"

opens("accounts:list", shows="colleague")


@submits("accounts:login")
def log_in(site):
    site.client.logout()
    page = site.submit(site.open("accounts:login"), username="colleague", password=PASSWORD)
    assert page.wsgi_request.user.username == "colleague"


@submits("accounts:logout")
def log_out(site):
    assert not site.submit(site.open("accounts:list"), "Log out").wsgi_request.user.is_authenticated


@submits("accounts:password")
def change_password(site):
    new = {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}
    page = site.submit(site.open("accounts:password"), old_password=PASSWORD, **new)
    assert page.wsgi_request.user.check_password(NEW_PASSWORD)


@submits("accounts:add")
def add(site):
    site.submit(site.open("accounts:add"), username="new", roles="viewer", new_password=NEW_PASSWORD)
    assert User.objects.get(username="new", roles=["viewer"]).check_password(NEW_PASSWORD)


@submits("accounts:edit")
def edit(site):
    site.submit(site.open("accounts:edit", site.rows.colleague), is_active=False)
    assert not User.objects.get(pk=site.rows.colleague).is_active


@submits("accounts:unlock")
def unlock(site):
    for _ in range(5):
        Client().post("/accounts/login/", {"username": "colleague", "password": "wrong"})
    site.submit(site.open("accounts:edit", site.rows.colleague), "Lift the lock-out")
    assert locked_out_ids() == []
