import io
import shutil
import subprocess
import unicodedata
import warnings

import numpy as np
import pytest
from PIL import Image

from apps.core import pdf
from apps.core.pdf import Report

pytestmark = pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler-utils is not installed")
NAMES = [
    "山田 たろう",
    "髙﨑 ﾀﾛｳ",
    "\ufa19田",
    "张伟",
    "陳麗華",
    "김민준",
    "Иванов",
    "Παπαδόπουλος",
    "Nguyễn",
]


def poppler(report, *command):
    return subprocess.run(
        command, input=report.render("St <b>Anne</b>"), capture_output=True, check=True
    ).stdout.decode()


def text_of(report):
    return "".join(poppler(report, "pdftotext", "-", "-").split())


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_printed_in_every_place_with_embedded_glyphs(name):
    def report():
        made = Report("Plan", name)  # under the title, and in the footer
        made.heading(name)
        made.table([name], [[name]])
        return made

    assert text_of(report()).count(name.replace(" ", "")) == 5
    fonts = [line.split() for line in poppler(report(), "pdffonts", "-").splitlines() if "TrueType" in line]
    assert {font[-5] for font in fonts} == {"yes"}  # the column "emb"


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        (unicodedata.normalize("NFD", "김がく"), "김がく"),
        ("葛\U000e0100城", "葛城"),
        ("ก", "[U+0E01]"),
        ("<b>山</b>&amp;\x00", "<b>山</b>&amp;"),
        ("測定値を確認" * 200, "測定値を確認" * 200),
    ],
    ids=["decomposed", "variation selector", "no glyph", "markup", "no spaces to break at"],
)
def test_text_is_never_lost(given, printed):
    report = Report("Plan", "")
    report.facts([("Comment", f"({given})")])
    assert f"({printed})" in text_of(report)


def test_a_chart_has_the_glyphs_too():
    figure = Report.figure()
    figure.suptitle(" ".join(NAMES))
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each glyph that it lacks
        Report("Plan", "").plot(figure)


def test_every_page_carries_the_clinics_name():
    report = Report("Plan", "")
    report.table(["Row"], [[number] for number in range(60)])
    pages = poppler(report, "pdftotext", "-", "-").split("\f")[:-1]
    assert ["St <b>Anne</b>" in page for page in pages] == [True, True]


@pytest.mark.parametrize("width_mm", [60, 200, 400])
def test_no_colour_bar_is_cut_off(width_mm, monkeypatch):
    pictures, place = [], pdf.Image

    def keep(picture, *size, **options):
        pictures.append((picture.getvalue(), size))
        return place(picture, *size, **options)

    monkeypatch.setattr(pdf, "Image", keep)
    figure = Report.figure(52)
    for axes, title in zip(figure.subplots(1, 3), ("Planned", "Delivered", "Gamma\n100%"), strict=True):
        top = 2 if "Gamma" in title else 159
        figure.colorbar(axes.imshow([[0]], vmin=0, vmax=top, extent=(0, width_mm, -75, 75)), shrink=0.8)
        axes.set(title=title, xlabel="x", ylabel="y")
    Report("Plan", "").plot(figure)
    ((data, (width_points, _)),) = pictures
    ink = np.array(Image.open(io.BytesIO(data)).convert("L")) < 250
    assert ink.any() and not (ink[[0, -1]].any() or ink[:, [0, -1]].any())
    assert width_points <= 178 / 25.4 * 72


def test_a_heading_stays_with_its_figure():
    report = Report("Plan", "")
    report.table(["Row"], [[number] for number in range(30)])
    report.heading("Curves")
    (figure := Report.figure(120)).subplots()
    report.plot(figure)
    assert ["Curves" in page for page in poppler(report, "pdftotext", "-", "-").split("\f")[:-1]] == [
        False,
        True,
    ]
