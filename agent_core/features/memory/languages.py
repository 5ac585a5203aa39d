"""Which stemmers may fit a word, going by its script and by the little words around it.

A memory or a query is often too short to name its language, so the answer is a list.
An item is removed from an index by its terms: a change here needs a migration that renews them.
"""

import re
from collections import Counter
from collections.abc import Iterable

_SCRIPTS = {
    "[\u0370-\u03ff\u1f00-\u1fff]": ("greek",),
    "[\u0400-\u04ff]": ("russian", "serbian"),
    "[\u0530-\u058f]": ("armenian",),
    "[\u0590-\u05ff]": ("yiddish",),
    "[\u0600-\u06ff]": ("arabic", "persian"),
    "[\u0900-\u097f]": ("hindi", "nepali"),
    "[\u0b80-\u0bff]": ("tamil",),
}
_SCRIPT = re.compile("|".join(f"({letters})" for letters in _SCRIPTS))
_BY_GROUP = [*_SCRIPTS.values()]
#: The most frequent words of each language in Latin letters.
_FREQUENT = {
    "basque": "eta da ez du bat dira zen ere dut ditu baina hau nire zer non oso",
    "catalan": "el la els les de del i que a en un una és per amb no al es meu meva què on",
    "czech": "a se na je v že to s z do o i k ve pro jsem má můj moje co kde jak ale by",
    "danish": "og i at det er en til på af den for med har de ikke et jeg min hvad hvor",
    "dutch": "de het een en van in is dat op te met voor niet zijn ik mijn wat waar heeft was",
    "esperanto": "la kaj de en estas al mi ne por kun ke mia havas kio kie",
    "estonian": "ja on ei et ta see oli ka kui ma mu minu mis kus aga ning oma",
    "finnish": "ja on ei että se oli hän ovat kun mutta minun minä mikä missä myös olen",
    "french": "le la les de des du et un une est en à a que qui dans pour pas je mon ma il l d on",
    "german": "der die das und in ist den von zu mit ein eine nicht ich mein meine was hat im am "
    "an auf für dem des wie wo war es so also will",
    "hungarian": "a az és hogy nem is egy van meg de volt én mi hol ez csak",
    "indonesian": "yang dan di ini itu dengan untuk dari tidak saya ke ada apa pada suka",
    "irish": "an na agus a is ar tá sé sí i le go ag mé mo bhí ní do",
    "italian": "il la le di e che è un una in a per non con del della i mio mia ho ha l da si",
    "lithuanian": "ir yra kad į su iš ne o tai aš mano kas kur buvo bet",
    "norwegian": "og i at det er en til på av den for med har de ikke et jeg min hva hvor å",
    "polish": "i w na nie z się do to że jest a o jak co mój moja mam ma ale gdzie",
    "portuguese": "o a os as de do da e que em um uma é não para com no na meu minha se por eu",
    "romanian": "și şi de în la a cu o un este nu pe care din că mea meu ce am are",
    "serbian": "i je u da se na su za sa od ne a to sam moj moja šta što gde ali",
    "sesotho": "le ho ka ya ba a e ke ha wa tsa hore o sa di ne",
    "spanish": "el la los las de del y que en un una es a por con no para se mi me al qué su",
    "swedish": "och i att det är en till på av den för med har de inte ett jag min vad var",
    "turkish": "ve bir bu da de için ile ne çok ben benim mi var değil olarak nerede",
}
LATIN = tuple(_FREQUENT)
_USERS: dict[str, list[str]] = {}
for _language, _words in _FREQUENT.items():
    for _word in _words.split():
        _USERS.setdefault(_word, []).append(_language)


def of_script(word: str) -> tuple[str, ...]:
    """Nothing for Latin letters, or for a script without a stemmer."""
    found = _SCRIPT.match(word)
    return _BY_GROUP[found.lastindex - 1] if found and found.lastindex else ()


def in_latin(words: Iterable[str], english: frozenset[str]) -> tuple[str, ...]:
    """The languages other than English that these words may be in."""
    distinct = set(words)
    shared, in_english = distinct & _USERS.keys(), distinct & english
    if len(in_english) > 1 and shared <= in_english:  # "I live in Rome"
        return ()
    hits = Counter(name for word in shared for name in _USERS[word])
    most = max(hits.values(), default=0)
    if any(len(word) > 1 for word in in_english - shared) and max(len(in_english), 2) > most:
        return ()
    return LATIN if most < 2 else tuple(name for name in LATIN if hits[name] > most * 2 / 3)
