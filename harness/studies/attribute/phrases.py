"""Replaces phrases in one pass, longest first, so that swaps cannot collapse and chains cannot compound."""

import re
from collections.abc import Collection, Mapping

_FILE_NAME = re.compile(r"[\w./-]*\w[./]\w(?:[\w./-]*\w)?")


def flat(text: str) -> str:
    return " ".join(text.split())


class Rewriter:
    """Matches whole words, by case, across line breaks. `kept` are file names, which must go on working."""

    def __init__(self, phrases: Mapping[str, str], kept: Collection[str] = ()) -> None:
        self._phrases = {flat(phrase): to for phrase, to in phrases.items()}
        self._kept = kept
        longest_first = sorted(self._phrases, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, longest_first)))

    @property
    def phrases(self) -> list[str]:
        return list(self._phrases)

    def found(self, text: str) -> list[str]:
        return [flat(match[0]) for match in self._pattern.finditer(text)]

    def __call__(self, text: str) -> str:
        names = (name for name in _FILE_NAME.finditer(text) if name[0].rpartition("/")[2] in self._kept)
        kept = {at for name in names for at in range(*name.span())} if self._kept else set()
        return self._pattern.sub(
            lambda match: match[0] if match.start() in kept else self._phrases[flat(match[0])], text
        )


def _pattern(phrase: str) -> str:
    # Only ASCII letters bound a word: other scripts are written without spaces.
    before, after = (bool(re.match(r"\w", edge, re.ASCII)) for edge in (phrase[0], phrase[-1]))
    words = r"\s+".join(map(re.escape, phrase.split()))
    return (r"(?<![A-Za-z0-9_])" * before) + words + (r"(?![A-Za-z0-9_])" * after)
