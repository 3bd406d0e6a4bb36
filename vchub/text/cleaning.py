"""Character-level cleanup, before any rule is applied."""

import re
import unicodedata

APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'"))
# NFKC would turn these into plain letters and digits, and lose their meaning.
PRESERVED_CHARACTERS = "ºªµ²³\u2033¼-¾⅐-⅞"
EXPONENT = re.compile(r"(?:(?<=\d)|(?<=\b[a-ln-z]))⁻?[⁰¹²³⁴-⁹]+")
TERMINAL_COLOR = re.compile(r"\x1b\[[0-9;]*m")
LIST_MARKER = re.compile(r"(?:[-*•]|(\d\d?)[.)])[ \t]")


def clean_text(text: str) -> str:
    """Return `text` on one line, in NFKC form, with ASCII digits and no invisible characters."""
    text = text.translate(APOSTROPHES).replace("\u200b", " ").replace("™", "")
    text = re.sub("№ ?", "#", TERMINAL_COLOR.sub("", text))
    text = EXPONENT.sub(lambda run: "^" + unicodedata.normalize("NFKC", run[0]), text)
    text = re.sub(
        f"[^{PRESERVED_CHARACTERS}]+", lambda run: unicodedata.normalize("NFKC", run[0]), text
    )
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = " ".join("".join(filter(str.isprintable, " ".join(text.split()))).split())
    if is_uppercase_passage(text):
        # In a passage of capitals, IT and US are words. Codes and Roman numerals keep their case.
        return re.sub(r"\b(?![IVX]{2,}\b)[^\W\d]+\b", lambda word: word[0].lower(), text)
    return text


def is_uppercase_passage(text: str) -> bool:
    """Return whether `text` has only capitals, in two or more words: not "35 °C" or "5 GB"."""
    return text.isupper() and bool(re.search(r"[^\W\d]\S{0,20}\s[\W\d]{0,20}[^\W\d]", text))


def punctuate_list_items(text: str) -> str:
    """Make each item of a bulleted or numbered list a sentence."""
    lines = []
    for line in map(str.strip, text.splitlines()):
        if marker := LIST_MARKER.match(line):
            item = line[marker.end() :].strip()
            number = f"{marker[1]}, " if marker[1] else ""
            ending = "" if item.endswith(tuple(",;:.!?")) else "."
            line = number + item[:1].upper() + item[1:] + ending
        lines.append(line)
    return "\n".join(lines)
