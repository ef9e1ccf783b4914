"""HTML as Markdown. It is a program of its own, since a page can be made to take hours and a thread cannot be ended."""

import json
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_UNREAD_TAGS = ("script", "style", "noscript", "template", "svg", "iframe", "object")
_LONGEST_BASE = 2000


def convert(html: str, url: str) -> str:
    """The page as Markdown, with links that lead somewhere on their own."""
    # The leading tag keeps a page that is a bare word or address from being warned about as a mistake.
    page = BeautifulSoup(f"<br>{html}", "html.parser")
    for tag in page.find_all(_UNREAD_TAGS):
        tag.extract()
    if (base := page.find("base", href=True)) and len(base["href"]) <= _LONGEST_BASE:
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


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        sys.stdout.buffer.write(convert(*json.load(file)).encode(errors="replace"))
