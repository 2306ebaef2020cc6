"""Keeps a site's patterns meaning what they mean to Python, though RE2 matches them.

The two engines agree on most patterns. Where they differ, the pattern is rewritten if that is possible, and refused if not.
"""

from itertools import pairwise

from jobtrail.schemas.patterns import linear

_TOKEN = linear(r"(?s)\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]|\{,\d*\}|.")
_ESCAPE = linear(r"(?s)\\.")
# Python's classes know every alphabet. RE2's know only ASCII.
_UNICODE_CLASSES = {
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\w": r"\pL\pN_",
    r"\W": r"\pC\pM\pS\pZ\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}",
    r"\s": r"\t-\r\x1c-\x1f\x85\pZ",
    r"\S": r"\pL\pM\pN\pP\pS\p{Cf}\p{Co}\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f",
}


def as_python_reads(pattern: str) -> str:
    """The pattern for RE2. Raises a ValueError that says what to write instead."""
    try:
        linear(pattern)
    except ValueError as error:
        raise ValueError(f"not in RE2 syntax, which has no look-around or back-references: {error}") from None
    tokens = _TOKEN.findall(pattern)
    for token in tokens:
        if token.startswith("{,"):
            raise ValueError(f"RE2 reads {token} as plain text: write {{0{token[1:]}")
        if token.startswith("[") and linear(r"\[:\^?[a-z]+:\]").search(token[1:]):
            raise ValueError(f"Python and RE2 read {token} differently: list the characters, as in [a-z0-9]")
    for pair in pairwise(tokens):
        if {r"\b", r"\B"} & set(pair) and not "".join(pair).isascii():
            raise ValueError(rf"RE2's \b knows only ASCII letters: in {''.join(pair)}, write (?:^|$|\W) in its place")
    rewritten = "".join(map(_with_unicode_classes, tokens))
    linear(rewritten)
    return rewritten


def widened(pattern: str) -> str:
    """An RE2 pattern that matches every line that this one matches in Python, and a few more.

    It is for filters that join all the patterns into one. With exact Unicode classes, that would soon be too large.
    """
    return "".join(
        f"(?:{token}|[^ -~])" if _with_unicode_classes(token) != token else token for token in _TOKEN.findall(pattern)
    )


def _with_unicode_classes(token: str) -> str:
    if token.startswith("["):
        return _ESCAPE.sub(lambda escape: _UNICODE_CLASSES.get(escape[0], escape[0]), token)
    return f"[{_UNICODE_CLASSES[token]}]" if token in _UNICODE_CLASSES else token
