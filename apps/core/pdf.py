"""PDF reports, made without a browser. Import this inside the view: ReportLab and Matplotlib are slow to load."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from django.conf import settings
from django.utils import timezone
from matplotlib.figure import Figure
from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.platypus import CondPageBreak, Flowable, Image, Paragraph, SimpleDocTemplate, Spacer, Table

from apps.core import fonts

MARGIN_MM = 16
WIDTH_MM = A4[0] / mm - 2 * MARGIN_MM
FRAME_POINTS = WIDTH_MM * mm - 12  # within the padding that ReportLab gives a page
PLOT_DPI = 170
DISCLAIMER = "Supports a physicist's measurements and decisions. Not a certified medical device."

matplotlib.rcParams.update(
    {"font.size": 7, "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
)

BODY = ParagraphStyle("body", fontName=fonts.REGULAR, fontSize=8.5, leading=11.5, spaceAfter=4)
CELL = ParagraphStyle("cell", BODY, fontSize=7.5, leading=9.5, spaceAfter=0)
FOOTER = ParagraphStyle("footer", CELL, fontSize=6.5, leading=7)
STRONG = ParagraphStyle("strong", CELL, fontName=fonts.BOLD)
HEADING = ParagraphStyle("heading", BODY, fontName=fonts.BOLD, fontSize=11, leading=14, spaceBefore=10)
TITLE = ParagraphStyle("title", HEADING, fontSize=16, leading=20, spaceBefore=0)
NOTICE = ParagraphStyle(
    "notice", BODY, fontName=fonts.BOLD, backColor="#fff4d6", borderPadding=4, spaceBefore=6, spaceAfter=10
)


def _paragraph(text: object, style: ParagraphStyle) -> Paragraph:
    return Paragraph(fonts.markup("—" if text is None else str(text), style.fontName), style)


def when(moment: Any) -> str:
    """A time as reports print it, in the active zone and with the zone's name."""
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M %Z}"


class Report:
    """A PDF report. Add its parts in order, then call ``render``. All text is taken as plain text."""

    def __init__(self, title: str, subject: str) -> None:
        self.title, self.subject = title, subject
        self.parts: list[Flowable] = [_paragraph(title, TITLE), _paragraph(subject, BODY)]
        if settings.DEMO:
            self.notice("Demo: every patient, plan and result in this report is simulated.")

    def heading(self, text: str) -> None:
        self.parts += [CondPageBreak(30 * mm), _paragraph(text, HEADING)]  # never alone at a page's foot

    def text(self, text: str) -> None:
        self.parts.append(_paragraph(text, BODY))

    def notice(self, text: str) -> None:
        """Add a highlighted warning."""
        self.parts.append(_paragraph(text, NOTICE))

    def facts(self, pairs: Iterable[tuple[str, object]]) -> None:
        """Add a table of names and values."""
        self._grid([[_paragraph(name, STRONG), _paragraph(value, CELL)] for name, value in pairs], [1, 3], 0)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], widths: Sequence[float] = ()
    ) -> None:
        """Add a table, or "None." if it has no rows. ``widths`` are shares of the page's width."""
        cells = [[_paragraph(cell, CELL) for cell in row] for row in rows]
        if not cells:
            self.text("None.")
            return
        self._grid([[_paragraph(name, STRONG) for name in header], *cells], widths or [1] * len(header), 1)

    def _grid(self, cells: list[list[Paragraph]], widths: Sequence[float], header_rows: int) -> None:
        style = [
            ("LINEBELOW", (0, 0), (-1, -1), 0.25, colors.lightgrey),
            ("VALIGN", (0, 0), (-1, -1), "TOP"),
            ("LEFTPADDING", (0, 0), (-1, -1), 0),
        ]
        points = [FRAME_POINTS * width / sum(widths) for width in widths]
        self.parts += [Table(cells, points, style=style, repeatRows=header_rows, splitInRow=1), Spacer(0, 6)]

    @staticmethod
    def figure(height_mm: float = 60) -> Figure:
        """A Matplotlib figure as wide as the page, to draw on and hand to ``plot``."""
        return Figure(figsize=((WIDTH_MM - 5) / 25.4, height_mm / 25.4), layout="constrained")

    def plot(self, figure: Figure) -> None:
        """Add a figure whole. A layout can push labels over a figure's edge, so its outline is measured."""
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=PLOT_DPI, bbox_inches="tight", pad_inches=0.03)
        width, height = ImageReader(picture).getSize()
        points_a_pixel = min(72 / PLOT_DPI, FRAME_POINTS / width)
        picture.seek(0)
        image = Image(picture, width * points_a_pixel, height * points_a_pixel, hAlign="LEFT")
        image.spaceAfter = 6
        if getattr(self.parts[-1], "style", None) is HEADING:
            self.parts[-1].keepWithNext = True  # a figure can be taller than the room that a heading asks for
        self.parts.append(image)

    def render(self, clinic: str) -> bytes:
        """The PDF, with the clinic's name at the head of every page."""
        head = _paragraph(" ".join(clinic.split()), STRONG)
        subject = _paragraph(" ".join(self.subject.split())[:130], FOOTER)

        def frame(canvas: Any, document: SimpleDocTemplate) -> None:
            head.wrapOn(canvas, FRAME_POINTS, MARGIN_MM * mm)
            head.drawOn(canvas, MARGIN_MM * mm + 6, A4[1] - (MARGIN_MM - 1) * mm)
            subject.wrapOn(canvas, WIDTH_MM * mm, MARGIN_MM * mm)
            subject.drawOn(canvas, MARGIN_MM * mm, 10.8 * mm)
            canvas.setFont(FOOTER.fontName, FOOTER.fontSize)
            canvas.drawString(MARGIN_MM * mm, 8 * mm, DISCLAIMER)
            canvas.drawRightString(A4[0] - MARGIN_MM * mm, 8 * mm, f"Page {document.page}")

        data = io.BytesIO()
        margins = {f"{side}Margin": MARGIN_MM * mm for side in ("left", "right", "top", "bottom")}
        document = SimpleDocTemplate(data, pagesize=A4, title=self.title, author=clinic, **margins)
        with fonts.IN_USE:
            document.build(self.parts, onFirstPage=frame, onLaterPages=frame)
        return data.getvalue()
