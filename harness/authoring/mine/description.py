"""Says what a commit wanted, from its message and its changelog entry, without saying how it was done."""

import posixpath
import re
from collections.abc import Collection, Iterator

from harness.authoring.mine.fix import Fix
from harness.authoring.mine.history import Commit
from harness.checks.giveaways import gives_away, says_how
from harness.checks.needs import is_prose
from harness.common.text import once

_CHANGELOG = re.compile(
    r"(.*/)?((change(s|log)?|news|history|release[-_]?notes)(\.\w+)?|(changelog\.d|changes|newsfragments|\.changeset)/.+)",
    re.I,
)
_TRAILER = re.compile(
    r"^\W*([A-Z][\w-]*-(by|id|on|url|session)|Cc|Refs?|See also|Closes|Fixes|Resolves|Link):.*|"
    r"^.*(Generated with|cherry picked from).*",
    re.M | re.I,
)
_REFERENCE = r"(?:https?://[^\s)>]*[^\s)>.,]|(?:[\w.-]+/[\w.-]+)?#\d+|\bGH-\d+|[:{](?:issue|pr|gh\w*|commit)[:}]`[^`]*`|\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{7,40}\b|(?<![\w`])@[\w-]+(?![\w`(.]))"
_REFERENCES = re.compile(
    rf"[ \t]*(?:\b(?i:(?:this )?(?:fix|close|resolve|ref|address|reporte|introduce|relate)(?:e?[sd])?(?: in|"
    rf" by| to)?|closing|fixing|see(?: also)?|follow[- ]?up (?:to|of|on)|in|from|by|of|per|since):? +)?"
    rf"(?i:issue |PR |commit )?{_REFERENCE}(?:,? *(?:and )?{_REFERENCE})*"
)
_TAG = re.compile(r"^(?:\[[^\]]*\] *|(?:fix|feat|feature|chore|perf|bug|bugfix)(?:\([^)]*\))?!?: *)+", re.I)
_HOUSEKEEPING = re.compile(
    r"\W*(?:wip\b|fixup|squash|merge\b|revert\b|bump\b|release\b|prepare\b|chore|style\b|ci\b|docs?\b|"
    r"tests?\b|refactor|clean ?up|tidy|lint|format\b|"
    r"reformat|apply\b|address\b|(?:add|update|fix|improve|adjust|move|remove|"
    r"rename)\w* (?:\S+ ){0,2}(?:tests?|docs?|docstrings?|change(?:log|s)|news|typos?|comments?|lint\w*|ci|"
    r"coverage|ruff|mypy|flake8|clippy|types?hints?)\b"
    r"|pre-commit|update \S+\.\w+$|thanks)",
    re.I,
)
_NO_NEW_BEHAVIOUR = re.compile(r"(?:revert|bump|release|refactor|prepare|wip)\b", re.I)
_ABOUT_THE_PATCH = re.compile(
    r"\b(?:(?:add|includ|updat)\w* (?:\w+ ){0,3}tests?|tests? (?:are |were |is )?(?:added|pass)|test plan|"
    r"^add\w* [^.]* tests(?= \(|\.?$)|changelog|this (?:PR|pull request))\b",
    re.I,
)
_LOST_ITS_LINK = re.compile(r"(\S+ ){0,3}(with|for|to|of|in|by|from|see|on)\W*", re.I)
_BY_DOING = re.compile(r",? (?:by|via) (?!default)\w+ing\b.*?(?=[.;]?$)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+(?=[A-Z`])")
_SAYS_NOTHING = re.compile(
    r"the|and|for|with|when|that|this|from|not|are|was|into|now|has|have|some|more|various|minor|small|stuff|"
    r"things|fix(e[sd])?|add(s|ed)?|bugs?|issues?|problem|tests?|make|updated?|changes?|support|use",
    re.I,
)
_CODE = re.compile(r"`\S|[a-z][A-Z]|\w_\w|\w\.[a-z]{2}|\w\(|\w::\w|(^| )--\w")
_LEAST_WORDS = 2
_ENOUGH_WORDS = 5
_LONGEST = 1500


def describe(fix: Fix, allowed: Collection[str]) -> str:
    """Returns the paragraphs that are left of what the authors wrote, which may be none."""
    own = (
        fix.commit.message.partition("\n")[2]
        if fix.commit.subject != fix.commit.message.partition("\n")[0].strip()
        else fix.commit.message
    )
    others = (
        each.message
        for each in fix.merged
        if len(each.parents) == 1 and not _HOUSEKEEPING.match(_TAG.sub("", each.subject))
    )
    texts = [_as_paragraphs(own), *_changelog_entries(fix), *map(_as_paragraphs, others)]
    paragraphs: list[str] = []
    for paragraph in (paragraph for text in texts for paragraph in cleaned(text, fix, allowed)):
        is_new = bool(content_words(paragraph) - content_words(" ".join(paragraphs)))
        if is_new and (not paragraphs or sum(map(len, paragraphs)) + len(paragraph) <= _LONGEST):
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _as_paragraphs(message: str) -> str:
    subject, _, body = message.strip().partition("\n")
    return f"{'' if subject.startswith('Merge ') else _TAG.sub('', subject)}\n\n{body}"


def _changelog_entries(fix: Fix) -> Iterator[str]:
    for path, file in fix.change.items():
        if file and _CHANGELOG.fullmatch(path):
            known = set(fix.start[path].text.splitlines()) if path in fix.start else set()
            added = (line for line in file.text.splitlines() if line not in known)
            yield "\n".join(
                line
                for line in added
                if not re.match(r"#|[-=^~]{3}|\.\. |Version \d|Unreleased|Released", line)
            )


def cleaned(text: str, fix: Fix, allowed: Collection[str]) -> list[str]:
    """Returns a text's paragraphs without trailers, links, hashes, and sentences that give the fix away."""
    text = re.sub(r"<!--.*?-->|^-{3,}$|^#+ .*|^\s*[-*] \[[ x]\] .*", "", _TRAILER.sub("", text), flags=re.M)
    kept = []
    for number, block in enumerate(re.split(r"(?ms)^(```.*?^```)$", text)):
        if number % 2:
            if not (gives_away(block, fix.solution, allowed) or block.startswith("```diff")):
                kept.append(_fenced(_REFERENCES.sub("", block)))
            continue
        for paragraph in re.split(r"\n\s*\n|\n\s*(?=[-*] )", block):
            sentences = _SENTENCE_END.split(
                _plain_markup(_TAG.sub("", paragraph) if ":" in paragraph[:20] else paragraph)
            )
            fair = " ".join(filter(None, (_fair(each, fix, allowed) for each in sentences)))
            # At the start of a line, these would open a block that swallows the probe's headings.
            kept.append(re.sub(r"^(?=[<#~])", r"\\", fair))
    return once(filter(None, kept))


def _fenced(block: str) -> str:
    """Returns a block of code in a fence that nothing inside it can close."""
    opening, _, code = block.removesuffix("```").partition("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{opening.replace('`', '')}\n{code}{fence}"


def _plain_markup(paragraph: str) -> str:
    text = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", " ".join(paragraph.split())).replace("```", "")
    text = re.sub(r"[:{][a-z:]+[:}]`~?([^`<]+?)(?: <[^>]*>)?`", r"`\1`", _REFERENCES.sub("", text)).replace(
        "``", "`"
    )
    text = re.sub(r"\.\. version\w+:: *[\d.]*|(^|\s+)[(\[][\s,]*[)\]]", "", re.sub(r"^[-*] +", "", text))
    return re.sub(r"^[\s.,:;]+|(?<=\.)(\s*[.,])+(?=\s|$)", "", text).strip()


def _fair(sentence: str, fix: Fix, allowed: Collection[str]) -> str:
    if (
        not re.search(r"[^\W\d]{2}", sentence)
        or _LOST_ITS_LINK.fullmatch(sentence)
        or says_how(sentence)
        or _ABOUT_THE_PATCH.search(sentence)
        or (_HOUSEKEEPING.match(sentence) and len(sentence) < 60)
    ):
        return ""
    sentence = (
        _BY_DOING.sub("", sentence)
        if re.match(r"(?i)fix|avoid|prevent|solve|resolve", sentence)
        or gives_away(sentence, fix.solution, allowed)
        else sentence
    )
    if gives_away(sentence, fix.solution, allowed):
        return ""
    sentence += "" if re.search(r"[.!?:\u3002]\W?$", sentence) else "."
    return sentence[0].upper() + sentence[1:] if re.match(r"[a-z]+ ", sentence) else sentence


def content_words(text: str) -> set[str]:
    """Returns the stems of the words that carry meaning, with names taken apart."""
    words = re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}|[^\W\x00-\x7f]{2,}", text)
    return {word.lower()[:5] for word in words if not _SAYS_NOTHING.fullmatch(word)}


def says_too_little(description: str, fix: Fix) -> bool:
    """Says whether a description fails to name a behaviour that the changed tests or code are about.

    A few words are enough only if they name the code that is meant. "Fix the pool" does not.
    """
    words = content_words(description)
    tested = " ".join([*(token.text for part in fix.parts for token in part.tokens), *fix.change])
    if not description.isascii():
        return len(words) < _LEAST_WORDS
    # A function may be called `add` or `update`, though a message that begins so says nothing.
    called = {name.lower() for part in fix.parts for name in part.names if name in fix.solution.own_names}
    called |= {
        posixpath.basename(path).partition(".")[0].lower() for path in fix.change if not is_prose(path)
    }
    first, *rest = re.findall(r"\w+", description.lower()) or [""]
    is_own_verb = first in called and not _SAYS_NOTHING.fullmatch(first) and len(words) > _LEAST_WORDS
    names_code = is_own_verb or not called.isdisjoint(rest)
    is_about_it = bool(words & content_words(tested))
    is_exact = names_code or (is_about_it and (len(words) >= _ENOUGH_WORDS or _CODE.search(description)))
    return len(words) < _LEAST_WORDS or not is_exact


def is_housekeeping(commit: Commit) -> bool:
    return bool(commit.reverts or _NO_NEW_BEHAVIOUR.match(commit.subject))
