"""Editors have no slash commands, so our messages name the matching tool or setting there."""

import re
from gettext import NullTranslations

from agent_core.util.language import CATALOGUES, ENGLISH

FOR_EDITORS = f"{ENGLISH}-editor"
IN_PLACE_OF = {
    "/learn": "miniclaw_skills",
    "/lessons": "miniclaw_lessons",
    "/schedule": "miniclaw_schedule",
    "/skills": "miniclaw_skills",
    "/timezone": "MINICLAW_TIMEZONE",
}


class _Catalogue(NullTranslations):
    """It sees a message before that is filled in, so people's text stays as it is."""

    def gettext(self, message: str) -> str:
        return re.sub(r"(?<![\w/.])/\w+", lambda word: IN_PLACE_OF.get(word[0], word[0]), message)

    def ngettext(self, msgid1: str, msgid2: str, n: int) -> str:
        return self.gettext(super().ngettext(msgid1, msgid2, n))


CATALOGUES[FOR_EDITORS] = _Catalogue()
