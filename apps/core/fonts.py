"""The fonts of PDF reports. Every glyph is embedded, since a report is filed in a chart and read elsewhere."""

import io
import re
import threading
import unicodedata
from functools import cache
from pathlib import Path
from xml.sax.saxutils import escape

import matplotlib
from fontTools import ttLib
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from noto_cjk_sans_jp_regular import FONT_PATH as CJK_FILE
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

REGULAR, BOLD = "Body", "Bold"
IN_USE = threading.Lock()  # fontTools and ReportLab each read a font through one shared file position
# All but the variant ideographs, which names use and which composing would turn into the common form.
COMPOSABLE = re.compile("[^\uf900-\ufaff\U0002f800-\U0002fa1f]+")

for _name, _file in ((REGULAR, "DejaVuSans.ttf"), (BOLD, "DejaVuSans-Bold.ttf")):
    pdfmetrics.registerFont(TTFont(_name, Path(matplotlib.get_data_path(), "fonts/ttf", _file)))
font_manager.fontManager.addfont(str(CJK_FILE))
matplotlib.rcParams["font.family"] = ["DejaVu Sans", "Noto Sans CJK JP"]


@cache
def _cjk() -> ttLib.TTFont:
    return ttLib.TTFont(str(CJK_FILE), lazy=True)


@cache
def _cjk_font(letter: str) -> str | None:
    """Register a font of this one Chinese, Japanese or Korean letter, and give its name. None for other letters.

    ReportLab embeds only TrueType outlines. Noto's are PostScript, and too many to convert all at once.
    """
    source = _cjk()
    if not (glyph_name := source.getBestCmap().get(ord(letter))):
        return None
    pen, name = TTGlyphPen(None), f"NotoSansCJK-{ord(letter):X}"
    source.getGlyphSet()[glyph_name].draw(Cu2QuPen(pen, max_err=1, reverse_direction=True))
    font = FontBuilder(source["head"].unitsPerEm)
    font.setupGlyphOrder([".notdef", "letter"])
    font.setupCharacterMap({ord(letter): "letter"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "letter": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (0, 0), "letter": source["hmtx"][glyph_name]})
    font.setupHorizontalHeader()
    font.setupNameTable({"familyName": name, "styleName": "Regular", "psName": name})
    font.setupPost()
    font.save(data := io.BytesIO())
    pdfmetrics.registerFont(TTFont(name, io.BytesIO(data.getvalue()), asciiReadable=False))
    return name


def _markup_of(letter: str, in_font: dict[int, int]) -> str:
    if letter == "\n":
        return "<br/>"
    if ord(letter) in in_font and letter.isprintable():
        return escape(letter)
    if not letter.isprintable() or unicodedata.name(letter, "").startswith("VARIATION SELECTOR"):
        return " " if letter.isspace() else ""
    with IN_USE:
        font = _cjk_font(letter)
    # A code point can be looked up, and a box cannot.
    return f'<font name="{font}">{letter}</font>' if font else f"[U+{ord(letter):04X}]"


def markup(text: str, font: str) -> str:
    """Plain text as a ReportLab paragraph's markup, with another font for each letter that ``font`` lacks."""
    composed = COMPOSABLE.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)
    in_font = pdfmetrics.getFont(font).face.charToGlyph
    return "".join(_markup_of(letter, in_font) for letter in composed)
