"""Sorts a heap of files into machine tests and judges each, without a database."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.machine_tests.grouping import Group, group_images
from ml_engine.machine_tests.header import read_header
from ml_engine.machine_tests.results import Analysis, SortedImage
from ml_engine.machine_tests.sorting import sort_image
from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, Limits, Verdict, doubted, judge
from ml_engine.progress import Progress, silent

# By name, what reads each. Only one test's images are held at a time.
Files = Mapping[str, Callable[[], bytes]]


@dataclass(frozen=True)
class Finding:
    test: str  # a key of ``results.TESTS``, or "unknown"
    files: tuple[str, ...]
    passed: bool | None = None
    reasons: tuple[str, ...] = ()
    failed_pairs: tuple[int, ...] = ()
    taken_at: str = ""
    analysis: Analysis | None = None
    error: str = ""  # why its files could not be read or measured


def inspect_files(
    files: Files,
    mlc: str = "",
    limits: Limits = DEFAULT_LIMITS,
    draw: bool = False,
    progress: Progress = silent,
) -> Iterator[Finding]:
    """Every file is in a finding, but for the RT Plans, which serve the images that name them."""
    plans: dict[str, RTPlan] = {}
    names = []
    for name, read in files.items():
        try:
            with open_dicom(data := read(), pixels=False) as dataset:
                is_plan = text(dataset, "Modality") == "RTPLAN"
            if is_plan:
                plan = parse_plan(data)
                plans[plan.uid] = plan
            else:
                names.append(name)
        except InputError as error:
            yield Finding("unknown", (name,), error=str(error))

    images: dict[str, SortedImage] = {}
    for done, name in enumerate(names):
        progress(0.3 * done / len(names), "sorting the images")
        try:
            images[name] = sort_image(data := files[name](), plans.get(read_header(data).plan_uid))
        except InputError as error:
            yield Finding("unknown", (name,), error=str(error))

    groups = group_images(images)
    for done, group in enumerate(groups):
        progress(0.3 + 0.7 * done / len(groups), f"test {done + 1} of {len(groups)}")
        header = images[group.keys[0]].header
        try:
            analysis = _analysed(group, files, images, mlc, plans.get(header.plan_uid), limits, draw)
        except InputError as error:
            yield Finding(group.test, group.keys, taken_at=header.taken_at, error=str(error))
            continue
        verdict = (
            judge(analysis.measured, limits) if analysis else Verdict(passed=None, reasons=(group.waiting,))
        )
        yield Finding(group.test, group.keys, taken_at=header.taken_at, analysis=analysis, **vars(verdict))
    for name in sorted(images.keys() - {key for group in groups for key in group.keys}):
        yield Finding("unknown", (name,), reasons=("It is a copy of another image.",))


def _analysed(
    group: Group,
    files: Files,
    images: Mapping[str, SortedImage],
    mlc: str,
    plan: RTPlan | None,
    limits: Limits,
    draw: bool,
) -> Analysis | None:
    if group.test == "unknown" or group.waiting:
        return None
    from ml_engine.machine_tests.analysis import analyse  # pylinac takes two seconds to import

    contents, angles = [files[key]() for key in group.keys], [images[key].header.angles for key in group.keys]
    found = analyse(group.test, contents, mlc=mlc, plan=plan, angles=angles, limits=limits, draw=draw)
    return replace(found, measured=doubted(found.measured, group.doubt))
