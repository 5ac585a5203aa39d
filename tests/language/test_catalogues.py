"""The catalogues match the source, and the checks that say so notice each kind of mistake."""

import ast
from functools import cache

import pytest
from babel.messages import Catalog

from agent_core.util.language import LOCALES
from tests import messages

each_language = pytest.mark.parametrize("code", messages.CODES)
extracted = cache(messages.extracted)


@each_language
def test_every_message_is_translated(code):
    missing = messages.missing(messages.catalogue(code), extracted())
    assert not missing, f"Run `make messages`, and translate what is new in {code}.po."


@each_language
def test_translations_keep_placeholders_and_what_people_type(code):
    assert not list(messages.mistranslations(messages.catalogue(code)))


@each_language
def test_the_compiled_catalogue_is_not_stale(code):
    catalogue = messages.catalogue(code)
    fresh = (LOCALES / f"{code}.mo").read_bytes() == messages.compiled(catalogue)
    assert fresh, "Run `make messages`."
    assert "Model-translated" in catalogue.header_comment


def test_messages_are_marked_whole():
    assert not messages.faults(messages.bad_marks)


def test_no_english_is_left_unmarked():
    assert not messages.faults(messages.unmarked)


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("发送/new或`off`，{n}", False),
        ("Sende /new oder `off`, {zahl}", True),
        ("Sende /new oder `off`, {n", True),
        ("Sende /neu oder `off`, {n}", True),
        ("Sende /new oder `aus`, {n}", True),
    ],
)
def test_a_wrong_translation_is_noticed(text, wrong):
    (catalogue := Catalog()).add("Send /new or `off`, {n:,}", text)
    assert any(messages.mistranslations(catalogue)) == wrong


def test_a_fuzzy_or_partial_translation_counts_as_missing():
    (catalogue := Catalog("de")).add("Yes", "Ja", flags=["fuzzy"])
    catalogue.add(("a day", "days"), ("ein Tag", ""))
    assert len(messages.missing(catalogue, catalogue)) == 2


@pytest.mark.parametrize(
    "line",
    [
        'tr(f"Hello {x}")',
        'tr("Hello " + x)',
        'tr("Yes" if x else "No")',
        'tr("Hello {}")',
        'tr("Hello {name}", nom=x)',
        'tr("Hello {name}").format(name=x)',
        "tr(HELLO)",
        "N_(x)",
        'entries.notice(x, tr("Hello") + x)',
    ],
)
def test_a_bad_mark_is_noticed(line):
    assert any(messages.bad_marks(ast.parse(f'HELLO = N_("Hello {{name}}")\ndef f(x): {line}')))


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ('return "Done."', True),
        ("raise Problem(NO)", True),
        ('text = f"{x} files"; return joined(" ", [text])', True),
        ("return helper()", True),
        ('return tr("Hello {name}", name=x) if x == "on request" else x["some key"]', False),
    ],
)
def test_unmarked_english_is_noticed(line, found):
    rest = 'NO = "Not now"\ndef helper(): return "All right"'
    assert (
        any(messages.unmarked(ast.parse(f'@command("a", "b")\ndef f(x): {line}\n{rest}'))) == found
    )
