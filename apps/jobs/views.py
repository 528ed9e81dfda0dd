from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.core.access import Can, Request, requires
from apps.core.forms import showing_errors
from apps.core.lists import list_page
from apps.core.stamps import refuse_if_changed
from apps.jobs import selectors, services
from apps.jobs.filtersets import JobFilter
from apps.jobs.models import Job
from apps.jobs.tables import JobTable


@requires(Can.VIEW)
def job_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        Job.objects.all(),
        JobTable,
        JobFilter,
        title="Jobs",
        template="jobs/list.html",
        any_failed=selectors.to_retry().exists(),
    )


@requires(Can.VIEW)
def job_detail(request: Request, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    if "HX-Request" not in request.headers:
        return render(request, "jobs/detail.html", {"title": job.title, "job": job})
    return (
        HttpResponseClientRefresh()
        if job.is_finished
        else render(request, "jobs/progress.html", {"job": job})
    )


@requires(Can.OPERATE)
@require_POST
def job_cancel(request: Request, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    with showing_errors(request):
        refuse_if_changed(request, job.is_finished)  # "Give up" must not stop a colleague's retry
        services.cancel(request.user, job)
    return redirect(job)


@requires(Can.OPERATE)
@require_POST
def job_retry(request: Request, pk: int) -> HttpResponse:
    with showing_errors(request):
        services.retry(request.user, job := get_object_or_404(Job, pk=pk))
    return redirect(job)


@requires(Can.OPERATE)
@require_POST
def retry_failed(request: Request) -> HttpResponse:
    messages.info(request, f"Jobs queued again: {services.retry_failed(request.user):,}.")
    return redirect("jobs:list")
