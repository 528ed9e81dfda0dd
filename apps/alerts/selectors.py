from django.conf import settings
from django.db.models import QuerySet

from apps.accounts.selectors import with_role
from apps.alerts.models import Mail, MailServer
from apps.core.access import Role


def server() -> MailServer | None:
    """The server to send through. Without one, no mail is attempted."""
    return None if settings.DEMO else MailServer.objects.filter(enabled=True).first()


def why_off() -> str:
    return "The demo sends no mail." if settings.DEMO else "No mail server is in use."


def recipients(server: MailServer) -> list[str]:
    people = with_role(Role.PHYSICIST, Role.ADMINISTRATOR).exclude(email="").values_list("email", flat=True)
    return sorted({address.lower(): address for address in [*people, *server.also_to]}.values())


def waiting() -> QuerySet[Mail]:
    return Mail.objects.filter(state=Mail.State.WAITING)
