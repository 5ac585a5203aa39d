"""Reads what a web server sent as a browser would. It runs in a child process."""

import html
import re
from contextlib import suppress
from urllib.parse import urljoin

from agent_core.features.tools import media

MAX_HTML = 3_000_000  # bytes that are converted
_META = re.compile(
    rb"""(?is)<!--.*?(?:-->|\Z)|<meta\s[^<>]{0,200}?charset\s*=\s*["']?\s*([\w.:-]+)"""
)
_REFRESH = re.compile(
    r"""(?i)<meta\s(?=[^<>]{0,2000}?refresh)[^<>]{0,200}?\d\s*;\s*url\s*=\s*['"]?([^\s'"<>]+)"""
)
# A picture has titles of its own, and a script may quote one.
_TITLE = re.compile(
    r"(?is)<!--.*?(?:-->|\Z)|<(script|style|svg)\b.*?(?:</\1|\Z)"
    r"|<title\b[^<>]{0,200}>(.{0,1000}?)</title"
)


def decoded(data: bytes, *labels: str) -> str:
    """By its byte-order mark, else by the first label that browsers know, else by its content."""
    import webencodings

    if not (encoding := next(filter(None, map(webencodings.lookup, labels)), None)):
        return media.text_in(data)
    # The standard reads GBK as GB18030, which has more characters.
    return str(webencodings.decode(data, "gb18030" if encoding.name == "gbk" else encoding)[0])


def markdown(data: bytes, charset: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    # A tag that can be read as ASCII is not in UTF-16, whatever it says.
    metas = (label.decode().lower() for label in _META.findall(data[: 2**16]))
    declared = ("utf-8" if label.startswith("utf-16") else label for label in metas)
    options = ConversionOptions(
        skip_images=True,
        extract_metadata=False,
        compact_tables=True,
        sup_symbol="<sup>",
        sub_symbol="<sub>",
        base_url=url,
        # It would drop forms and sidebars, which can hold the opening hours or the whole page.
        preprocessing=PreprocessingOptions(enabled=False),
    )
    result = convert(source := decoded(data[:MAX_HTML], charset, *declared), options)
    text = (result.content or "").strip().replace(f"]({url}#", "](#")  # links within the page
    if onward := _REFRESH.search(source[: 2**16]):
        with suppress(ValueError):  # it is no address
            text = f"{text}\n[It leads on to {urljoin(url, html.unescape(onward[1]))}]".strip()
    if len(data) > MAX_HTML or any("depth" in str(warning.kind) for warning in result.warnings):
        text = f"{text}\n[A part is left out: the page is too long or too deeply nested.]".strip()
    text = text or "The page has no text without JavaScript."
    title = next((found[2] for found in _TITLE.finditer(source) if found[2] is not None), "")
    title = " ".join(html.unescape(title).split())
    return f"Title: {title}\n\n{text}" if title else text
