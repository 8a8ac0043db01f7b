"""Finds the sentences of a task that say how the reference does it, and not what is wanted."""

import re
from collections.abc import Collection

from harness.checks.needs import Solution

_CODE_SPAN = re.compile(r"`+([^`\n]+)`+")
_WORD = re.compile(r"[A-Za-z_]\w*")
# A word that is plainly code even without backticks: snake_case, camelCase, a call or a member.
_LOOKS_LIKE_CODE = re.compile(r"\b(?:\w+_\w*|[a-z]+[A-Z]\w*|\w+(?=\()|(?<=\w\.)[A-Za-z_]\w+)")
_SAYS_HOW = re.compile(
    r"\W*(?:(?:this|it) (?:is|was) (?:fixed|done|solved|achieved)|(?:the|my|our) (?:fix|solution)\b|(?:fix|"
    r"solve)\w* (?:this|it|that) by"
    r"|to (?:fix|solve|avoid|address) (?:this|it|that)|we (?:now )?(?:use|call|replace|switch)|"
    r"switch(?:ed)? to|use\b.*\b(?:instead of|rather than))",
    re.IGNORECASE,
)
_NAMES_AN_EDIT = re.compile(
    r"\W*(?:(?:chang|replac|switch)(?:e|ed)?\b.*\b(?:to|with)\b|add(?:ed)? (?:\S+ ){0,2}(?:check|guard)s?\b)",
    re.IGNORECASE,
)
_INSIDE_A_FUNCTION = re.compile(
    r"^(?:self|this|[a-z])\.\w|^(?:if|elif|for|while|return|except|finally|with)\b."
)
_SHORTEST_LINE = 12
_FILLER = ("def", "class", "fn", "func", "pub", "self", "impl", "function", "async", "export", "for")


def gives_away(sentence: str, solution: Solution, allowed: Collection[str]) -> str | None:
    """Returns the part of a sentence that gives the solution away. `allowed` are names that tests use."""
    squeezed = "".join(sentence.split())
    for line in solution.lines:
        if (
            len(line) >= _SHORTEST_LINE
            and "".join(line.split()) in squeezed
            and not set(_WORD.findall(line)) <= {*allowed, *_FILLER}
        ):
            return line
    spans = _CODE_SPAN.findall(sentence)
    for span in spans:
        is_expression = len(span) >= _SHORTEST_LINE // 2 and re.search(
            r"[\w)\]] ?([-+*/%<>|&]|[=!]=| (is|not|and|or) ) ?\w", span
        )
        if is_expression and " " in span and any(span in line for line in solution.lines):
            return str(span)
        if _INSIDE_A_FUNCTION.search(span) and solution.quotes_code(span):
            return str(span)
    named = [*(word for span in spans for word in _WORD.findall(span)), *_LOOKS_LIKE_CODE.findall(sentence)]
    inner = set(solution.introduced)
    if _NAMES_AN_EDIT.match(sentence):
        # It says what to do to code that no test names, so the behaviour is not its subject.
        inner |= {word for line in solution.lines for word in _WORD.findall(line)}
    return next((name for name in named if name in inner and name not in allowed), None)


def says_how(sentence: str) -> bool:
    return _SAYS_HOW.match(sentence) is not None
