"""Takes `<think>` text out of a reply, where a local server has left it in the answer."""

import re

from agent_core.turn.events import Event, Listener, Text, Thinking

_TAG = re.compile(r"<(/?)(?:think|thinking|thought)>")
_HALF_A_TAG = re.compile(r"</?[a-z]{0,8}\Z")


class ThinkTags:
    """A listener that passes on the answer as Text and the rest as Thinking.

    Some chat templates put the opening tag into the prompt, so that only the closing one shows
    that all before it was thought. With `wary`, text is held back until that is ruled out.
    """

    def __init__(self, emit: Listener, *, wary: bool) -> None:
        self._emit, self._wary = emit, wary
        self.answer = ""
        self.tagged = False  # it had thought
        self.unopened = False  # which began without a tag
        self._inside, self._rest = False, ""

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Text):
            self._emit(event)
            return
        text, at = self._rest + event.text, 0
        for tag in _TAG.finditer(text):
            self._take(text[at : tag.start()])
            at = tag.end()
            if not self._obey(closing=bool(tag[1])):
                self._take(tag[0])
        half = _HALF_A_TAG.search(text, at)
        self._rest = half[0] if half else ""
        self._take(text[at : len(text) - len(self._rest)])

    def finish(self) -> None:
        self._take(self._rest)
        if self._wary and self.answer:
            self._emit(Text(self.answer))

    def _take(self, text: str) -> None:
        if self._inside:
            self._emit(Thinking(text))
        elif text := text if self.answer else text.lstrip():
            self.answer += text
            if not self._wary:
                self._emit(Text(text))

    def _obey(self, *, closing: bool) -> bool:
        """False for a tag that is only mentioned: in code, or within a sentence."""
        if self._inside:
            self._inside = not closing
            return closing
        if self.answer.count("```") % 2:
            return False
        if closing:
            if self.tagged or self.answer.endswith(tuple(" `'\"(")) or _TAG.search(self.answer):
                return False
            self._emit(Thinking(self.answer))
            self.answer, self.unopened = "", True
        elif self.answer[-1:] not in ("", "\n"):
            return False
        self._inside, self.tagged = not closing, True
        self._wary = self._wary and bool(self.answer)
        return True
