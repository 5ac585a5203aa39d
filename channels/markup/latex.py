"""A LaTeX formula as plain text, such as (a + b)/2 ≥ √(ab). latex2mathml parses it."""

import re
from collections.abc import Iterable
from html import unescape
from unicodedata import normalize
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

MAX_CHARACTERS = 2000

_SPACED = frozenset("=≠<>≤≥≈≡∼≃≅∝≪≫→←↔⇒⇐⇔⟹⟸⟺⟶↦∈∉⊂⊆⊃⊇∪∩∧∨∣×÷+−±∓")
_SIGNS = frozenset("+−±∓")
_LOOSE = _SPACED - set("×÷") | set(",;:.") | {""}  # these bind less tightly than a fraction
_RAISED = str.maketrans("0123456789+−niT∘*′″", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿⁱᵀ°*′″")
_LOWERED = str.maketrans("0123456789+−aeijkmnt", "₀₁₂₃₄₅₆₇₈₉₊₋ₐₑᵢⱼₖₘₙₜ")
_ACCENTS = dict(zip("→^~¯―˙¨", "\u20d7\u0302\u0303\u0304\u0305\u0307\u0308", strict=True))
_ROOTS = {"2": "√", "3": "∛", "4": "∜"}
#: A number or a symbol with its scripts, or a pair of brackets.
_ATOM = re.compile(r"(?:[\d.]++|\S)[⁰-ₜ²³¹ⁱᵢⱼ′″!\u0300-\u036f]*+|\([^()]*+\)|\[[^\[\]]*+\]")
_CLEANED = (
    (re.compile(r"(?<!\\)%"), r"\%"),  # it would begin a comment
    (re.compile(r"\\(?:begin|end)\{(?:align|gather|split)[a-z*]{0,3}\}"), ""),  # and their numbers
    (re.compile(r"\{,\}"), ","),
)


def readable(latex: str, row_break: str) -> str | None:
    """None if a part of it could not be shown: the source is better than a wrong formula."""
    if len(latex) > MAX_CHARACTERS or re.search(r"\\(?:def|(?:re)?new[ce]|Declare)", latex):
        return None
    for pattern, replacement in _CLEANED:
        latex = pattern.sub(replacement, latex)
    bare = re.sub(r"\\.", "", latex)
    if bare.count("{") != bare.count("}"):
        return None
    try:
        text = _text(convert_to_element(latex))
    except Exception:  # the parser's errors have no common base
        return None
    rows = (" ".join(row.split()) for row in text.split("\n"))
    text = row_break.join(filter(None, rows))
    return re.sub(r" (?=[),;\]])|(?<=[(\[·]) ", "", text) or None


def _text(node: Element) -> str:
    match node.tag:
        case "mi" | "mn" | "mo" | "mtext":
            text = unescape(node.text or "")
            if re.search(r"\\[^%$&#_{} ]", text):
                raise ValueError("an unknown command")
            return "" if text == "&" else re.sub(r"\\(.)", r"\1", text)
        case "mspace":
            return "\n" if node.get("linebreak") else "" if "neg" in node.get("width", "") else " "
        case "mphantom":
            return ""
        case "mfrac" if node.get("linethickness") == "0":
            return " choose ".join(map(_grouped, map(_text, node)))
        case "mfrac":
            above, below = map(_text, node)
            return f"{_grouped(above)}/{_grouped(below)}"
        case "msqrt":
            return _root(_row(node), "2")
        case "mroot":
            return _root(*map(_text, node))
        case "msub" | "munder" | "msup" | "mover" | "msubsup" | "munderover":
            return _scripted(node)
        case "mtable":
            return "; ".join(", ".join(filter(None, map(_text, row))) for row in node)
        case "menclose" if node.get("notation") != "box":
            raise ValueError("struck out")
        case "math" | "mrow" | "mstyle" | "mpadded" | "mtd" | "menclose":
            return _row(node)
    raise ValueError("an unknown element")


def _row(nodes: Iterable[Element]) -> str:
    found = [(node, text) for node in nodes if (text := _text(node))]
    edges = ["", *(text.strip() for _, text in found), ""]
    pieces, negated = [], False
    for (node, text), before, after in zip(found, edges, edges[2:], strict=False):
        if text == "⧸" and after:  # \not
            negated = True
            continue
        begins = before[-1:] in _LOOSE or before[-1:] in "([{×÷·⋅"
        if text in _SPACED or negated:
            text = normalize("NFC", text + "\u0338" * negated)
            text, negated = text if text in _SIGNS and begins else f" {text} ", False
        elif text in ",;" and not (before[-1:].isdigit() and re.match(r"\d{3}", after)):
            text += " "
        elif _is_fraction(node):
            ends = after[:1] in _LOOSE or after[:1] in ")]}×·⋅"
            if before.isdigit() and re.fullmatch(r"\d++/\d++", text) and ends:
                text = " " + text  # a mixed number
            elif before[-1:] == "÷" or not (begins and ends):
                text = f"({text})"
        elif node.tag != "mtext" and re.match(r"[a-z]{2}|[∑∏∫]", text) and node.tag != "mrow":
            text = f" {text}" if after[:1] == "(" else f" {text} "  # a function's name
        pieces.append(text)
    return "".join(pieces)


def _root(inside: str, degree: str) -> str:
    if degree not in _ROOTS:
        return f"({inside})^(1/{_grouped(degree)}) "
    return _ROOTS[degree] + (
        f"{inside} " if len(inside) == 1 or inside.isdecimal() else f"({inside})"
    )


def _is_fraction(node: Element) -> bool:
    if node.tag in ("mrow", "mstyle") and len(node) == 1:
        return _is_fraction(node[0])
    return node.tag == "mfrac" and node.get("linethickness") != "0"


def _scripted(node: Element) -> str:
    base, *scripts = (_text(child).strip() for child in node)
    if node.tag == "mover" and (accent := _ACCENTS.get(scripts[0])):
        return "".join(character + accent for character in base)
    if scripts[0] in ("⏟", "⏞", "―"):
        return f"({base})"
    if node[0].tag not in ("mi", "mo", "mtext", "mover") and not base.isalpha():
        base = _grouped(base) if base else ""
    for script, mark in zip(scripts, "^" if node.tag in ("msup", "mover") else "_^", strict=False):
        script = re.sub(r" (?=\W)|(?<=\W) ", "", " ".join(script.split()))
        small = _RAISED if mark == "^" else _LOWERED
        if all(ord(character) in small for character in script):
            base = base.rstrip() + script.translate(small)
        else:
            whole = script.isalnum() and mark == "_"
            base = f"{base.rstrip()}{mark}{script if whole else _grouped(script)} "
    return base


def _grouped(text: str) -> str:
    return text if _ATOM.fullmatch(text := text.strip()) else f"({text})"
