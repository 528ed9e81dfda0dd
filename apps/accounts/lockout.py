from django.http import HttpRequest


def username(request: HttpRequest, credentials: dict[str, str] | None) -> str:
    """The name that failures count against. Logins ignore letter case, so the count must too."""
    return (credentials or request.POST).get("username", "").strip().upper().lower()
