from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from apps.audit.services import record


class DownloadMiddleware(MiddlewareMixin):
    """Records every file that leaves, so that no view can forget to."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if response.get("Content-Disposition", "").startswith("attachment") and request.user.is_authenticated:
            record(
                request.user,
                "data.exported",
                f"Downloaded {request.get_full_path()}",
                patient=getattr(request, "patient", ""),
                file=response["Content-Disposition"],
            )
        return response
