"""Finds the marked messages, brings the catalogues up to date, and checks both.

python -m tests.messages [CODE ...]    update and compile these catalogues, or all
python -m tests.messages --check PATH  list what is badly marked or unmarked in a file or folder
"""

import ast
import re
import sys
from collections import Counter
from functools import cache
from io import BytesIO
from pathlib import Path
from string import Formatter

from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

from agent_core.util.language import ENGLISH, LANGUAGES, LOCALES

ROOT = Path(__file__).parent.parent
CODES = [code for code in LANGUAGES if code != ENGLISH]
#: Which arguments of each mark are messages.
MARKS = {"tr": slice(1), "N_": slice(1), "plural": slice(2), "command": slice(1, 2)}
#: Operators read these, in English. The marks themselves are defined in the last two.
UNTRANSLATED = ("gateway/cli", "gateway/operate", "gateway/web", "gateway/mcp_server")
UNTRANSLATED += ("agent_core/util/language.py", "channels/language.py")
#: Which argument of these calls is shown later, or to someone else, and so must be passed whole.
SHOWN = {"entries.notice": 1, "entries.alert": 1, "entries.tell_owners": 0, "turn.notes.append": 0}
SHOWN |= {"Activity": 0, "Ask": 0, "Button": 0, "Refused": 0}
MENU_LINE = 100  # characters, on Discord
PROSE = re.compile(r"[A-Za-z]{2,}[,:]? [a-z]{2,}|^\W*[A-Z][a-z]+([.!?:]|$)|\} [a-z]{3,}")
#: What people type or look for: code, commands and settings.
VERBATIM = re.compile(r"`[^`]+`|(?<![\w/.])/[a-z]+\b(?!/)|\b[A-Z]+_[A-Z_]+\b", re.ASCII)
#: The end of an example in backticks that is a person's own words, and so is translated.
OWN_WORDS = re.compile(r"(`/remember |`/schedule add [^`|]+\| )[^`]+")


def sources(under=""):
    packages = (ROOT / name for name in ("agent_core", "channels", "gateway"))
    names = (str(file.relative_to(ROOT)) for folder in packages for file in folder.rglob("*.py"))
    return sorted(n for n in names if n.startswith(under) and not n.startswith(UNTRANSLATED))


@cache
def parsed(name):
    return ast.parse((ROOT / name).read_bytes())


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def is_mark(node):
    name = isinstance(node, ast.Call) and getattr(node.func, "id", "")
    return name in MARKS and bool(node.args) and (name != "command" or is_text(node.args[0]))


def marks(tree):
    """Each call of a mark, with its name and those of its arguments that are messages."""
    for node in filter(is_mark, ast.walk(tree)):
        yield node, node.func.id, node.args[MARKS[node.func.id]]


def fields(text):
    """A translation may leave out the comma that groups digits, which is English usage."""
    parts = Formatter().parse(text)
    return {(name, spec.replace(",", "")) for _, name, spec, _ in parts if name is not None}


def extracted():
    found = Catalog()
    for name in sources():
        for _, mark, texts in marks(parsed(name)):
            if texts and all(map(is_text, texts)):
                key = tuple(text.value for text in texts) if mark == "plural" else texts[0].value
                notes = [f"A menu's line: at most {MENU_LINE} characters."] * (mark == "command")
                found.add(key, locations=[(name, None)], auto_comments=notes)
    return found


def catalogue(code):
    with (LOCALES / f"{code}.po").open("rb") as file:
        return read_po(file, abort_invalid=True)


def compiled(messages):
    write_mo(file := BytesIO(), messages)
    return file.getvalue()


def update(code, found):
    messages = catalogue(code)
    messages.update(found, no_fuzzy_matching=True, update_creation_date=False)
    with (LOCALES / f"{code}.po").open("wb") as file:
        write_po(file, messages, width=100, ignore_obsolete=True, include_lineno=False)
    (LOCALES / f"{code}.mo").write_bytes(compiled(catalogue(code)))


def forms(text):
    return [text] if isinstance(text, str) else list(text)


def missing(messages, found):
    def is_translated(message):
        return message and not message.fuzzy and all(forms(message.string))

    return [one.id for one in found if one.id and not is_translated(messages.get(one.id))]


def verbatim(text):
    return Counter(VERBATIM.findall(OWN_WORDS.sub(r"\1", text)))


def mistranslations(messages):
    for message in (one for one in messages if one.id):
        source = forms(message.id)[-1]
        for text in filter(None, forms(message.string)):
            optional = {("count", "")} if message.pluralizable else set()
            try:
                if fields(text) - optional != fields(source) - optional:
                    yield f"Its placeholders differ: {text}"
            except ValueError:
                yield f"It has a stray brace: {text}"
            if verbatim(text) != verbatim(source):
                yield f"It changes a command, a setting or what is in backticks: {text}"
            if message.auto_comments and len(text) > MENU_LINE:
                yield f"It is too long for a menu: {text}"


def bad_marks(tree):
    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    in_functions = {node for function in functions for node in ast.walk(function)}
    constants = {
        node.targets[0].id: node.value.args
        for node in tree.body
        if isinstance(node, ast.Assign) and is_mark(node.value)
    }
    for call, mark, texts in marks(tree):
        given = {keyword.arg for keyword in call.keywords}
        if mark in ("tr", "plural") and call not in in_functions:
            yield call.lineno, "Mark a constant with N_."
        if mark == "tr":
            texts = constants.get(getattr(texts[0], "id", ""), texts)
        if not all(map(is_text, texts)):
            built = (ast.JoinedStr, ast.BinOp, ast.IfExp, ast.BoolOp)
            method = getattr(getattr(texts[0], "func", None), "attr", "")
            if mark != "tr" or isinstance(texts[0], built) or method in ("format", "join"):
                yield call.lineno, "A message is one plain string, with named placeholders."
            continue
        names = {name for text in texts for name, _ in fields(text.value)}
        if not all(name.isidentifier() for name in names):
            yield call.lineno, "Give each placeholder a plain name."
        elif mark in ("tr", "plural") and None not in given:
            counted = {"count"} if mark == "plural" else set()
            if names | counted != given | counted:
                yield call.lineno, "The placeholders and the values differ."
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "format":
            if is_mark(node.value) or getattr(node.value, "id", "") in constants:
                yield node.lineno, "Pass the values to tr, in place of format."
        elif (text := shown_by(node)) and is_glued(text):
            yield node.lineno, "Use `joined` here, so that it can still change its language."


def shown_by(node):
    if isinstance(node, ast.Call):
        for name, place in SHOWN.items():
            if f".{ast.unparse(node.func)}".endswith(f".{name}") and len(node.args) > place:
                return node.args[place]
    return None


def is_glued(node):
    method = getattr(getattr(node, "func", None), "attr", "")
    glue = isinstance(node, ast.JoinedStr | ast.BinOp) or method in ("join", "strip")
    return glue and any(map(is_mark, ast.walk(node)))


def unmarked(tree):
    """English that a command, a job or `status` returns or raises, or that is passed to `SHOWN`.

    It follows names, and calls of functions and methods in the same file.
    """
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    functions = [node for node in ast.walk(tree) if isinstance(node, kinds)]
    seen, found = set(), set()

    def assigned(scope, name):
        for node in scope.body if scope is tree else ast.walk(scope):
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
                for target in getattr(node, "targets", None) or [node.target]:
                    pairs = [(target, node.value)]
                    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                        pairs = zip(target.elts, node.value.elts, strict=False)
                    yield from (value for to, value in pairs if getattr(to, "id", "") == name)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == f"{name}.append":
                yield from node.args

    def outcomes(function):
        for node in ast.walk(function):
            if isinstance(node, ast.Return):
                follow(node.value, function)
            elif isinstance(node, ast.Raise) and "Problem(" in ast.unparse(node):
                follow(node.exc, function)

    def follow(node, scope):
        if node is None or node in seen or isinstance(node, ast.Compare):
            return
        seen.add(node)
        parts = ast.iter_child_nodes(node)
        if is_text(node) or isinstance(node, ast.JoinedStr):
            pieces = getattr(node, "values", [node])
            text = "".join(piece.value if is_text(piece) else "{}" for piece in pieces)
            if PROSE.search(re.sub("`[^`]*`", "", text)):
                found.add((node.lineno, f"Not marked: {text[:60]!r}"))
            parts = (piece.value for piece in pieces if not is_text(piece))
        elif isinstance(node, ast.Name):
            for where in (scope, tree):
                for value in assigned(where, node.id):
                    follow(value, where)
        elif is_mark(node):
            parts = [*(a for a in node.args if not is_text(a)), *(k.value for k in node.keywords)]
        elif isinstance(node, ast.Subscript):
            parts = [node.value]
        elif isinstance(node, ast.Dict):
            parts = node.values
        elif isinstance(node, ast.Call):
            name = ast.unparse(node.func).removeprefix("self.")
            for function in (one for one in functions if one.name == name):
                outcomes(function)
            # What other calls are given, such as a prompt, need not come back out of them.
            if name.rpartition(".")[2] not in ("join", "joined", "Problem", "filter", "escaped"):
                parts = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        for part in parts:
            follow(part, scope)

    for function in functions:
        decorators = {ast.unparse(one).partition("(")[0] for one in function.decorator_list}
        if decorators & {"command", "job"} or function.name == "status":
            outcomes(function)
        for node in ast.walk(function):
            follow(shown_by(node), function)
    return sorted(found)


def faults(check, under=""):
    """A line that ends in `# English` is meant to be."""
    return [
        f"{name}:{line}: {fault}"
        for name in sources(under)
        for line, fault in check(parsed(name))
        if not (ROOT / name).read_text().splitlines()[line - 1].endswith("# English")
    ]


def main(arguments):
    if arguments[:1] == ["--check"]:
        paths = arguments[1:] or [""]
        return [f for path in paths for check in (bad_marks, unmarked) for f in faults(check, path)]
    found, report = extracted(), []
    for code in arguments or CODES:
        update(code, found)
        messages = catalogue(code)
        report += [f"{code}: {fault}" for fault in mistranslations(messages)]
        print(f"{code}: {len(missing(messages, found))} of {len(found)} messages to translate")
    return report


if __name__ == "__main__":
    sys.exit("\n".join(main(sys.argv[1:])) or 0)
