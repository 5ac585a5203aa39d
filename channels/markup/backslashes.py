r"""Tells the backslashes of a path or a pattern from Markdown's escapes.

Whoever escapes a text doubles all its backslashes. So a word with one that escapes nothing, as in
`C:\Users\.ssh`, was not escaped, and all of its backslashes are meant.
"""

import re

from channels.markup.disguise import DISGUISE

#: Under a drive, words with capitals go on with the path, as in "Program Files (x86)".
_WORD = re.compile(r"(?:[(\"'*]{0,3}[A-Z]:\\[^\s`]*+(?: (?:[A-Z]|\(x86)[^\s`]*+)*+|[^\s`]++)\n?")
_UNESCAPED = re.compile(
    r"(?<!\\)(?:\\\\)*+\\[^\W_]"  # an odd number of them, before a letter or a digit
    r"|[^\s\\]\\\.[A-Za-z]"  # %USERPROFILE%\.ssh
    r"|(?<![\w\\])[A-Z]:\\(?!\\)"  # D:\_old
    r"|^[(\"'*]{0,3}\\\\[^\W_][A-Za-z0-9.-]++(?![\\(])"  # a server's name alone
    r"|^\\\n|¯\\_"  # a command that goes on in the next line; a shrug
)
#: A table's cell needs the one before `|`. A star between two parts of a path is a wildcard.
_MEANT = re.compile(r"\\(?!\|)(?:\*(?=[\w.\\])|_)?|_(?=/)")
_AT_RISK = re.compile(r"\\[\W_]")


def keep_backslashes(markdown: str) -> str:
    if not _AT_RISK.search(markdown):
        return markdown
    lines = markdown.splitlines(keepends=True)
    return "".join(_WORD.sub(_kept, line) if "\\" in line else line for line in lines)


def _kept(word: re.Match[str]) -> str:
    if "\\" not in word[0] or not _UNESCAPED.search(word[0]):
        return word[0]
    return _MEANT.sub(lambda match: "".join(DISGUISE[mark] for mark in match[0]), word[0])
