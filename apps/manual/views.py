from django.http import FileResponse, Http404, HttpResponse
from django.shortcuts import render

from apps.core.access import Can, Request, requires
from apps.manual import pages


@requires(Can.OWN_ACCOUNT)
def contents(request: Request) -> HttpResponse:
    return render(request, "manual/contents.html", {"title": "Manual", "parts": pages.contents()})


@requires(Can.OWN_ACCOUNT)
def page(request: Request, name: str) -> HttpResponse:
    if name not in pages.sources():
        raise Http404
    shown = pages.page(name)
    return render(request, "manual/page.html", {"title": shown.title, "page": shown})


@requires(Can.OWN_ACCOUNT)
def image(request: Request, name: str) -> FileResponse:
    if name not in pages.images():
        raise Http404
    path = pages.images()[name]
    # Python 3.11 knows WebP's type only if the system lists it.
    return FileResponse(path.open("rb"), content_type=f"image/{path.suffix[1:]}")
