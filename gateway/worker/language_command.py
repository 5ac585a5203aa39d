"""`/language`, by which a person chooses the language of MiniClaw's own words."""

import unicodedata

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Feature, command
from agent_core.util.language import LANGUAGES, first_known, joined, tr

AUTO = "auto"
#: What each is called in any of them, in lower case and without accents.
NAMES = {
    "en": ("english", "englisch", "ingles", "英语", "英文"),
    "zh": (
        "中文",
        "简体中文",
        "汉语",
        "chinese",
        "simplified chinese",
        "chinesisch",
        "chino",
        "cn",
    ),
    "es": ("espanol", "castellano", "spanish", "spanisch", "西班牙语"),
    "de": ("deutsch", "german", "aleman", "德语", "德文"),
}


def _plain(typed: str) -> str:
    letters = unicodedata.normalize("NFKD", typed.lower())
    return "".join(c for c in letters if not unicodedata.combining(c)).strip("`'\".!。 ")


class LanguageCommand(Feature):
    @command("language", "Show or set the language of my notices", repeatable=True)
    async def language(self, ctx: Context, arguments: str) -> str:
        choices = [f"- `/language {code}`: {name}" for code, name in LANGUAGES.items()]
        auto = tr("`/language auto` follows your app's setting.")
        how = joined("\n\n", ["\n".join(choices), auto])
        if word := _plain(arguments):
            named = (code for code, names in NAMES.items() if word in names)
            if not (code := first_known(*named, word)) and word != AUTO:
                raise Problem(joined("\n\n", [tr("I have no notices in that language."), how]))
            await ctx.prefer(language=code)
        now = tr(
            "Language of my notices: {language}. I answer in whichever language you write.",
            language=LANGUAGES[ctx.language],
        )
        return now if word else joined("\n\n", [now, how])
