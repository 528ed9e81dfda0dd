from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.urls import include, path

from apps.api import views
from apps.api.root import api

pages = [
    path("docs", views.docs, name="docs"),
    path("tokens/", views.token_list, name="tokens"),
    path("tokens/add/", views.token_add, name="token_add"),
    path("tokens/<int:pk>/revoke/", views.token_revoke, name="token_revoke"),
]
operations: list[Any] = api.urls[0]
for operation in operations:
    # auth.Needs guards the operations, and answers in JSON. At the root, ninja has only a 404.
    operation.callback = (
        views.docs if operation.name == "api-root" else login_not_required(operation.callback)
    )

urlpatterns = [path("", include((pages, "api_pages"))), path("", include((operations, "api")))]
