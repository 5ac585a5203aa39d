"""A word is found in another of its forms, in every language that has a stemmer."""

import re

import pytest
import Stemmer

from agent_core.features.memory import index, tokenizer
from agent_core.features.memory.memories import Memories, Note
from gateway import migrations
from tests.memory.helpers import context_of, everything

#: A memory, and a query with another form of one of its words.
FORMS = {
    "arabic": ("قرأت الكتاب", "كتاب"),
    "armenian": ("Գտավ գրքերում", "գրքեր"),
    "basque": ("Mendian bizi da", "mendiak"),
    "catalan": ("Té dues germanes a Girona", "germana"),
    "czech": ("Má rád kočky", "kočkami"),
    "danish": ("Hun har to cykler", "cyklerne"),
    "dutch": ("Houdt van boeken", "boek"),
    "english": ("Enjoys running", "runs"),
    "esperanto": ("Ŝatas hundojn", "hundo"),
    "estonian": ("Loeb raamatuid", "raamatud"),
    "finnish": ("Asuu talossa", "talosta"),
    "french": ("Elle a deux chevaux", "cheval"),
    "german": ("Besitzt zwei Häuser", "Haus"),
    "greek": ("Έχει δύο γάτες", "γάτα"),
    "hindi": ("उसे किताबें पसंद हैं", "किताबों"),
    "hungarian": ("Szereti a kutyákat", "kutyával"),
    "indonesian": ("Suka membaca", "dibaca"),
    "irish": ("Tá sé ar an mbád", "bád"),
    "italian": ("Ha due gatti", "gatto"),
    "lithuanian": ("Mėgsta knygas", "knygos"),
    "nepali": ("घरहरू किन्यो", "घरहरूमा"),
    "norwegian": ("Liker fjellene", "fjellet"),
    "persian": ("درختان سبز", "درخت"),
    "polish": ("Lubi samochody", "samochodami"),
    "portuguese": ("Trabalha no Porto", "trabalhar"),
    "romanian": ("Iubește florile", "florilor"),
    "russian": ("Любит собак", "собаками"),
    "serbian": ("Воли планине", "planinama"),
    "sesotho": ("O rata dibuka", "buka"),
    "spanish": ("Estudia medicina en la ciudad", "estudiando"),
    "swedish": ("Gillar hästarna", "häst"),
    "tamil": ("புத்தகங்கள் பிடிக்கும்", "புத்தகம்"),
    "turkish": ("İki kedisi var", "kediler"),
    "yiddish": ("ער האט קינדער", "קינד"),
}


def test_every_language_with_a_stemmer_has_an_example():
    assert set(FORMS) == set(Stemmer.algorithms()) - {"porter", "dutch_porter"}


async def first_hits(memory, ctx):
    found = {name: await memory.search(ctx, query) for name, (_, query) in FORMS.items()}
    return {name: hits and hits[0].text for name, hits in found.items()}


async def test_another_form_of_a_word_finds_it(host):
    await Memories(host[1]).save([Note(text) for text, _ in FORMS.values()])
    assert await first_hits(*host) == {name: text for name, (text, _) in FORMS.items()}


@pytest.mark.parametrize(
    "text", ["We deployed it on Friday", "Likes rye bread", "I live in Rome", "我对花生过敏"]
)
def test_english_and_chinese_are_filed_under_nothing_more(text):
    assert tokenizer.index_terms(text) == tokenizer.terms(text)


async def test_what_format_1_stored_gains_the_stems_and_can_be_deleted_whole(
    app, stored, monkeypatch
):
    gateway = await app()
    memory, ctx = gateway.features.memory, await context_of(stored, gateway, 2)
    texts = [text for text, _ in FORMS.values()] + [f"Zwei Walrosse {n}" for n in range(200)]
    with monkeypatch.context() as format_1:
        format_1.setattr(index, "index_terms", tokenizer.terms)
        old = await Memories(ctx).save([Note(text) for text in texts])
    assert not await memory.search(ctx, "собаками")
    for _ in range(2):
        await gateway.store.commit(*migrations.begin(1))
        await migrations.migrate(gateway.store)
    assert await first_hits(memory, ctx) == {name: text for name, (text, _) in FORMS.items()}

    new = await Memories(ctx).save([Note("Besitzt zwei Häuser"), Note("Drei Walrosse")])
    assert (await Memories(ctx).index.head())["count"] == len(old) + 1
    await memory.remove(ctx, *(note.id for note in old + new))
    assert not re.search("(?i)walros|haus|~", await everything(gateway))
    assert (await Memories(ctx).index.head())["length"] == 0
