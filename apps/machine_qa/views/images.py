from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.files import services as files
from apps.machine_qa import selectors
from apps.machine_qa.filtersets import ImageFilter
from apps.machine_qa.forms import AddImageForm, AlikeForm, NameForm
from apps.machine_qa.models import Image
from apps.machine_qa.services import images
from apps.machine_qa.tables import ImageTable
from ml_engine.errors import InputError


def _opened(request: Request, pk: int) -> Image:
    """It may turn out to be a patient's."""
    image = get_object_or_404(Image.objects.select_related("machine"), pk=pk)
    record_opened(request, image, *filter(None, [image.patient_identifier]))
    return image


@requires(Can.VIEW)
def image_list(request: Request) -> HttpResponse:
    rows = Image.objects.select_related("machine").defer("as_sorted", "angles")
    return list_page(
        request,
        rows,
        ImageTable,
        ImageFilter,
        title="Images of machine tests",
        template="machine_qa/images.html",
    )


@requires(Can.VIEW)
def image_page(request: Request, pk: int) -> HttpResponse:
    image = _opened(request, pk)
    if request.method == "POST" and Can.PHYSICS not in request.user.abilities:
        raise PermissionDenied
    return form_page(
        request,
        NameForm(request, image),
        lambda form: images.name(request.user, image, **form.named, **form.signed),
        title=f"Test image {image.pk}",
        template="machine_qa/image.html",
        image=image,
        header=image.as_sorted.header,
        results=selectors.results_of_images([image]),
    )


@requires(Can.VIEW)
def preview(request: Request, pk: int) -> HttpResponse:
    from ml_engine.machine_tests.sorting import preview

    try:
        picture = preview(files.read(get_object_or_404(Image, pk=pk).original_id))
    except InputError as error:
        raise Http404 from error
    return HttpResponse(picture, content_type="image/webp")


@requires(Can.VIEW)
def original(request: Request, pk: int) -> HttpResponse:
    image = _opened(request, pk)
    with showing_errors(request):
        return download(files.read(image.original_id), f"test-image-{pk}.dcm")
    return redirect(image)


@requires(Can.PHYSICS)
def add(request: Request) -> HttpResponse:
    def save(form: AddImageForm) -> Image:
        try:
            return images.add(request.user, form.cleaned_data["file"][1], form.cleaned_data["machine"])
        except InputError as error:
            raise InputError(f"This image cannot be used: {str(error).rstrip('.')}.") from error

    return form_page(
        request,
        AddImageForm(**posted(request)),
        save,
        title="Add an image that was not recognised",
        lead="For a test's image that was rejected, or taken for a patient's. On the next page you say what it shows.",
        submit="Add",
    )


@requires(Can.PHYSICS)
def dismiss(request: Request, pk: int) -> HttpResponse:
    image = get_object_or_404(Image, pk=pk)

    def save(form: AlikeForm) -> Image:
        images.dismiss(request.user, [image, *form.chosen_others], **form.signed)
        return image

    others = list(
        selectors.unsettled_images().filter(machine=image.machine_id, imager=image.imager).exclude(pk=pk)
    )
    return form_page(
        request,
        AlikeForm(request, image, others, "Also the {} that wait, of the same imager and linac"),
        save,
        title=f"Dismiss {image}",
        lead="For one that is no test of your linacs. It stays stored, and any result that rests on it is withdrawn.",
        submit="Dismiss",
    )
