from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.api import services
from apps.api.forms import TokenForm
from apps.api.selectors import tokens_for
from apps.api.tables import TokenTable
from apps.core.access import Can, Request, requires
from apps.core.forms import posted
from apps.core.lists import list_page
from apps.core.submissions import submission_key
from ml_engine.errors import InputError


@requires(Can.OWN_ACCOUNT)
def token_list(request: Request) -> HttpResponse:
    lead = "A token lets a script do what its owner's roles allow, in its owner's name. It cannot sign."
    return list_page(
        request,
        tokens_for(request.user),
        TokenTable,
        title="API tokens",
        lead=lead,
        template="api/tokens.html",
    )


@requires(Can.OWN_ACCOUNT)
def token_add(request: Request) -> HttpResponse:
    form = TokenForm(**posted(request))
    if form.is_valid():
        try:
            # Shown in this answer, since a redirect would have to store it. A reload works it out again.
            key = submission_key(request, "token")
            secret = services.create_token(request.user, **form.cleaned_data, key=key)
        except InputError as error:
            form.add_error(None, str(error))
        else:
            address = request.build_absolute_uri(reverse("api:worklist"))
            context = {"title": "Your new token", "secret": secret, "address": address}
            return render(request, "api/token.html", context)
    return render(
        request, "core/form_page.html", {"title": "Make a token", "form": form, "submit": "Make it"}
    )


@requires(Can.OWN_ACCOUNT)
@require_POST
def token_revoke(request: Request, pk: int) -> HttpResponse:
    services.revoke(request.user, get_object_or_404(tokens_for(request.user), pk=pk))
    return redirect("api_pages:tokens")


@requires(Can.OWN_ACCOUNT)
def docs(request: Request) -> HttpResponse:
    options = {
        "url": reverse("api:openapi"),
        "deepLinking": False,
        "validatorUrl": None,
        "syntaxHighlight": False,
    }
    return render(request, "api/docs.html", {"title": "API reference", "options": options})
