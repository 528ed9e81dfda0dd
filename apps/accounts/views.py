from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.accounts import lockout, selectors, services
from apps.accounts.forms import OwnPasswordForm, UserForm
from apps.accounts.models import User
from apps.accounts.tables import UserTable
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, row_to_edit
from apps.core.lists import list_page


@requires(Can.CONFIGURE)
def user_list(request: Request) -> HttpResponse:
    add = ("Add a person", reverse("accounts:add"))
    return list_page(request, selectors.people(), UserTable, title="People", add=add)


@requires(Can.CONFIGURE)
def user_edit(request: Request, pk: int | None = None) -> HttpResponse:
    def save(form: UserForm) -> str:
        user = services.save_user(request.user, form.instance, form.cleaned_data["new_password"])
        if user == request.user:
            update_session_auth_hash(request, user)
        return reverse("accounts:list")

    form = UserForm(**posted(request), instance=row_to_edit(User, pk))
    return form_page(
        request,
        form,
        save,
        title="Change a person" if pk else "Add a person",
        template="accounts/edit.html",
        is_locked_out=pk in lockout.locked_out_ids(),
    )


@requires(Can.CONFIGURE)
@require_POST
def unlock(request: Request, pk: int) -> HttpResponse:
    services.unlock(request.user, user := get_object_or_404(User, pk=pk))
    messages.success(request, f"{user} is no longer locked out.")
    return redirect("accounts:list")


@requires(Can.OWN_ACCOUNT)
def password(request: Request) -> HttpResponse:
    def save(form: OwnPasswordForm) -> str:
        services.change_own_password(request.user, form.cleaned_data["new_password1"])
        update_session_auth_hash(request, request.user)
        messages.success(request, "Your password is changed.")
        return "/"

    lead = "This ends your sessions in other browsers, and revokes your API tokens."
    return form_page(request, OwnPasswordForm(request), save, title="Change password", lead=lead)
