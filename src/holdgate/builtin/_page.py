"""A fetched body as text: its charset, and HTML as Markdown."""

import codecs
import re
from contextlib import suppress
from urllib.parse import urljoin

from holdgate.builtin._encoding import decode, is_binary, marked, printable

_DECLARED = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?\s*([\w.:-]+)""", re.IGNORECASE)
# Browsers read these labels as the wider encodings that pages really use.
_WIDER = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")
_UNREAD_TAGS = ("script", "style", "noscript", "template", "svg", "iframe", "object")


def text_of(body: bytes, media_type: str, charset: str | None) -> str | None:
    """Decode by the byte order mark, the header, the page's own word, or else the bytes. None if it is no text."""
    if media_type.startswith(_BINARY_TYPES) and not media_type.endswith("+xml"):
        return None
    declared = _DECLARED.search(body[:4096]) if "ml" in media_type or not media_type else None
    # A page whose declaration could be read as ASCII is not in UTF-16, whatever it says.
    own = declared and re.sub(r"(?i)utf-?(16|32).*", "utf-8", declared[1].decode())
    for label in () if marked(body) else filter(None, [charset, own]):
        with suppress(LookupError, ValueError):
            name = codecs.lookup(label).name
            return printable(body.decode(_WIDER.get(name, name), "replace"))
    return None if is_binary(body) else printable(decode(body)[0])


def is_html(media_type: str, text: str) -> bool:
    if media_type:
        return media_type in ("text/html", "application/xhtml+xml")
    return text[:1000].lstrip().lower().startswith(("<!doctype html", "<html"))


def markdown_of(html: str, url: str) -> str:
    """The page as Markdown, with links that lead somewhere on their own."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # The leading tag keeps a page that is a bare word or address from being warned about as a mistake.
    page = BeautifulSoup(f"<br>{html}", "html.parser")
    for tag in page.find_all(_UNREAD_TAGS):
        tag.extract()
    if base := page.find("base", href=True):
        with suppress(ValueError):
            url = urljoin(url, str(base["href"]))
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.find_all(name):
            target = str(tag.get(attribute, ""))
            with suppress(ValueError):
                tag[attribute] = "" if not target or target.startswith("data:") else urljoin(url, target)
    if page.title is not None:
        page.title.name = "p"
    try:
        text = MarkdownConverter(heading_style="atx", bullets="-", escape_underscores=False).convert_soup(page)
    except RecursionError:
        text = page.get_text("\n", strip=True)
    return text.strip()
