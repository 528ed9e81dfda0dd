"""Reads the manual's Markdown, and turns its links into addresses of the site."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import reverse

from apps.manual.contents import HELP, PARTS

if TYPE_CHECKING:
    from markdown_it.token import Token

# A wheel has docs/ inside the package, and a checkout beside it.
ROOT: Path = settings.PACKAGE_DIR if (settings.PACKAGE_DIR / "docs").is_dir() else settings.PACKAGE_DIR.parent


@dataclass(frozen=True)
class Heading:
    text: str
    url: str
    level: int


@dataclass(frozen=True)
class Page:
    title: str
    url: str
    headings: list[Heading]
    html: str


@cache
def sources() -> dict[str, Path]:
    """Each page's file, by the name in its address."""
    return {path.stem.lower(): path for path in [*sorted(ROOT.glob("docs/*.md")), ROOT / "CHANGELOG.md"]}


@cache
def images() -> dict[str, Path]:
    return {path.name: path for path in ROOT.glob("docs/images/*")}


def url_of(place: str) -> str:
    """The address of "page" or "page#heading"."""
    name, _, anchor = place.partition("#")
    return reverse("manual:page", args=[name], fragment=anchor or None)


def help_for(route: str) -> str:
    """The address of a route's help, or of the contents if it has none."""
    place = HELP.get(route) or HELP.get(route.partition(":")[0])
    return url_of(place) if place else reverse("manual:contents")


def _site_address(link: str) -> str | None:
    """Where a link in the Markdown leads on the site; None for a source file, which the site does not serve."""
    parts = urlsplit(link)
    if parts.scheme or not parts.path:
        return link
    path = PurePosixPath(parts.path)
    if path.parent.name == "images":
        return reverse("manual:image", args=[path.name])
    if path.name == "README.md":
        return reverse("manual:contents")
    return url_of(f"{path.stem.lower()}#{parts.fragment}") if path.suffix == ".md" else None


def _relink(tokens: list["Token"]) -> None:
    for index, token in enumerate(tokens):
        if token.type == "image":
            token.attrSet("src", _site_address(str(token.attrs["src"])) or "")
        elif token.type == "link_open":
            if address := _site_address(str(token.attrs["href"])):
                token.attrSet("href", address)
            else:
                closing = next(one for one in tokens[index:] if one.type == "link_close")
                token.hidden = closing.hidden = True


def _anchor(text: str, used: Counter[str]) -> str:
    """As GitHub names a heading, so that the same links work in both places."""
    anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
    used[anchor] += 1
    return anchor if used[anchor] == 1 else f"{anchor}-{used[anchor] - 1}"


@cache
def page(name: str) -> Page:
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, headings = markdown.parse(sources()[name].read_text("utf-8")), []
    used: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(part.content for part in tokens[index + 1].children or ())
            token.attrSet("id", anchor := _anchor(text, used))
            headings.append(Heading(text, url_of(f"{name}#{anchor}"), int(token.tag[1])))
        elif token.type in ("fence", "table_open"):
            token.attrSet("tabindex", "0")  # it may scroll sideways
        elif token.children:
            _relink(token.children)
    # The first three tokens are the title, which the site shows as its own heading.
    html = markdown.renderer.render(tokens[3:], markdown.options, {})
    return Page(headings[0].text, url_of(name), headings[1:], html)


def contents() -> dict[str, list[Page]]:
    """Every page, by part."""
    named = {name for names in PARTS.values() for name in names}
    parts = {**PARTS, "More": [name for name in sources() if name not in named]}
    return {part: [page(name) for name in names] for part, names in parts.items() if names}
