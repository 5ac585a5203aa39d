"""Turns Playwright's accessibility tree into short text, with a number on what can be used."""

from collections.abc import Callable, Iterable
from difflib import unified_diff
from typing import Any

Node = dict[str, Any] | str

MAX_CHARACTERS, MAX_ADDRESS = 500_000, 200
CONTROLS = {
    *("link", "button", "checkbox", "radio", "switch", "tab", "option", "treeitem", "slider"),
    *("textbox", "searchbox", "combobox", "listbox", "spinbutton"),
    *("menuitem", "menuitemcheckbox", "menuitemradio"),
}
STATES = ("checked", "selected", "pressed", "expanded", "disabled", "required", "invalid")
CELLS = {"cell", "gridcell", "columnheader", "rowheader"}
INLINE = {"text", "strong", "emphasis", "code", "mark", "time", "superscript", "subscript"}
#: Roles that tell a reader something. The others only hold their content.
NAMED = {"dialog", "alertdialog", "alert", "navigation", "main", "iframe", "deletion"}


def outline(nodes: Iterable[Node], number: Callable[[str], int]) -> str:
    """`number` gives our reference for one of Playwright's."""
    lines = (" ".join(line.split()) for line in _joined(nodes, number).split("\n"))
    text = "\n".join(filter(None, lines))
    cut = "\n[The rest is left out: the page is too long.]" * (len(text) > MAX_CHARACTERS)
    return text[:MAX_CHARACTERS] + cut


def changes(before: str, after: str) -> str:
    """What an action changed, or the whole page where that is not much longer."""
    if before == after:
        return "[Nothing in the text has changed.]"
    lines = [*unified_diff(before.split("\n"), after.split("\n"), n=1, lineterm="")][3:]
    text = "\n".join("…" if line.startswith("@@") else line for line in lines)
    if len(text) + 200 > len(after) / 2:
        return after
    return f"[Only the changes: - went, + came. Other references still hold.]\n{text}"


def _joined(nodes: Iterable[Node], number: Callable[[str], int]) -> str:
    return " ".join(node if isinstance(node, str) else _shown(node, number) for node in nodes)


def _shown(node: dict[str, Any], number: Callable[[str], int]) -> str:
    role, name, children = node["role"], node.get("name", ""), node.get("children", [])
    if role == "group" and children and _role_of(children[0]) == "generic" and not name:
        children = [{**children[0], "cursor": "pointer"}, *children[1:]]  # as <summary> appears
    inner = _joined([str(node.get("text", "")), *children], number).strip()
    if role in CONTROLS or node.get("cursor") == "pointer":
        return _control(node, inner, number)
    if role == "img":
        return f"(picture: {name})" if name else inner
    if role in CELLS:
        return f"{' '.join((inner or name).split())} |"
    if role in NAMED:
        return f"\n({role}{f': {name}' if name else ''})\n{inner}\n" if inner or name else ""
    if role in INLINE:
        return {"superscript": "^", "subscript": "_"}.get(role, "") + inner
    if role == "heading":
        return f"\n{'#' * min(node.get('level', 1), 6)} {inner or name}\n"
    return f"\n{ {'listitem': '- ', 'row': '| '}.get(role, '') }{inner or name}\n"


def _role_of(node: Node) -> str:
    return "" if isinstance(node, str) else str(node["role"])


def _control(node: dict[str, Any], inner: str, number: Callable[[str], int]) -> str:
    """As in `[7 textbox "Name" required: Ada]`."""
    role, name = node["role"], node.get("name") or node.get("placeholder")
    words = [str(number(node["ref"]))] if "ref" in node else []
    words += ["clickable" if role == "generic" else role, *([f'"{name}"'] if name else [])]
    words += [
        state if node[state] is True else f"{state}={node[state]}"
        for state in STATES
        if node.get(state)
    ]
    if 1 < len(address := node.get("url", "")) <= MAX_ADDRESS:
        words.append(address)
    return f"[{' '.join(words)}{f': {inner}' if inner and inner != name else ''}]"
