"""Rules for telephone numbers, versions, codes and internet addresses."""

import re

from vchub.text.readings import Phrase, Readings, merge_readings
from vchub.text.spans import WORD_END, Rule, Span
from vchub.text.speller import Speller, inflect_entry

DOMAIN = r"(?:[A-Za-z0-9-]{1,40}\.){1,5}"
TOP_LEVEL_DOMAINS = "com|org|net|edu|gov|io|ai|co|info|dev|app|uk|eu|fr|es|it|pt|br|de"
FILE_EXTENSIONS = "txt|pdf|docx?|xlsx?|csv|json|ya?ml|toml|xml|html|py|js|exe|zip|png|jpe?g|wav|log"
ADDRESS = (
    rf"(?:[\w.+-]{{1,64}}@{DOMAIN}[a-z]{{2,12}}|(?:https?://|www\.){DOMAIN}[a-z]{{2,12}}"
    rf"|{DOMAIN}(?:{TOP_LEVEL_DOMAINS}|{FILE_EXTENSIONS}))\b"
    r"(?:/[\w/.=&?%#-]{0,200}[\w])?"
)
DIGIT_GROUPS = "|".join(
    [
        r"\+\d{1,3}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){7,12}",  # International.
        r"\(\d{2,5}\) ?\d{3,5}[ .-]?\d{3,4}",
        r"1-8\d\d(?=-[A-Z\d]*[A-Z])",  # The rest is a word.
        r"(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}",
        r"0\d{1,4}(?:[ .-]\d{2,8}){2,4}|0\d{2,4}[ -]\d{5,8}",  # With a trunk prefix.
        r"(?!(?:19|20)\d\d (?:19|20))\d{4}(?: \d{4}){3}",  # A payment card.
        r"\d{1,6}(?:-\d{1,7}){2,6}",
        r"(?!\d\d0-\d\d[05]0)\d{3}-\d{4}|(?!\d{4}0)\d{5}-\d{3,4}",  # Round numbers are a range.
    ]
)


def get_identifier_rules(speller: Speller) -> list[Rule]:
    """Return the rules for addresses, telephone numbers and alphanumeric codes."""
    cue = rf"(?i:{speller.lexicon.code_cues})"
    return [
        Rule(ADDRESS, read_address),
        Rule(rf"(?:{DIGIT_GROUPS})(?!\d|[.,]\d)", read_digit_groups),
        Rule(r"\d{2,4}(?: \d{2,4}){1,4}(?!\d)", lambda span: read_cued_groups(span, cue)),
        Rule(
            rf"(?:[A-Za-z]{{1,4}}(?=\d)|[A-Z]{{1,2}}(?=-\d)|(?<=\d)[A-Za-z]{{1,4}}{WORD_END})",
            read_code_letters,
        ),
    ]


def get_fallback_rules() -> list[Rule]:
    """Return the rules for digits that form no valid quantity, such as 3.14.2."""
    return [
        Rule(r"\d{1,4}(?:\.\d{1,4}){2,7}(?!\d)", read_dotted_number),
        Rule(r"\d+", lambda span: [span.speller.spell_integer(span.match[0])]),
    ]


def spell_group(speller: Speller, digits: str) -> Readings:
    """Return the readings of a group of digits in an identifier: singly, in pairs or whole."""
    digit_by_digit, pairs = speller.spell_digits(digits), speller.spell_pairs(digits)
    readings = merge_readings(digit_by_digit, pairs, speller.spell_integer(digits)[:2])
    if speller.language == "en":
        doubled = re.sub(r"\b(\w+) \1\b", r"double \1", digit_by_digit)
        tripled = re.sub(r"\b(\w+) \1 \1\b", r"triple \1", digit_by_digit)
        return merge_readings(readings, doubled, tripled)
    if speller.language == "fr" and len(digits) == 2:
        return merge_readings(pairs, readings)
    return readings


def read_digit_groups(span: Span) -> Phrase:
    """Read groups of digits one digit at a time, with a pause after each group."""
    phrase: Phrase = []
    if span.match[0].startswith("+"):
        phrase.append((span.speller.lexicon.symbols.get("+", ""), ""))
    for digits in re.findall(r"\d+", span.match[0]):
        phrase += [spell_group(span.speller, digits), ","]
    return phrase[:-1]


def read_cued_groups(span: Span, cue: str) -> Phrase | None:
    """Read groups of digits as an identifier if a word that matches `cue` precedes them."""
    return read_digit_groups(span) if span.follows(rf"\b{cue}(?: \w{{2,4}}){{0,2}}:? ") else None


def read_dotted_number(span: Span) -> Phrase:
    """Read an IPv4 address, a version or a section number."""
    groups = span.match[0].split(".")
    is_address = len(groups) == 4  # IPv4; otherwise a version or a section.
    dots = inflect_entry(span.speller.lexicon.dot)
    phrase: Phrase = []
    for digits in groups:
        readings = spell_group(span.speller, digits)
        if not is_address:
            readings = merge_readings(span.speller.spell_integer(digits), readings)
        phrase += [readings, (*(dots if is_address else dots[::-1]), "")]
    return phrase[:-1]


def spell_letters(letters: str) -> str:
    """Punctuate `letters` so that eSpeak names each one, and does not take A for an article."""
    return "A-" if letters in "Aa" else ".".join(letters.upper())


def read_code_letters(span: Span) -> Phrase | None:
    """Read the letters of a code such as AA100. Longer runs with a vowel are words."""
    letters = span.match[0]
    if letters == "x" and span.follows(r"\d"):
        return None
    if len(letters) > (3 if letters.isupper() else 1) and re.search("(?i)[aeiouy]", letters):
        return None
    return [(spell_letters(letters), letters)]


def read_address(span: Span) -> Phrase:
    """Read a URL, an email address or a file name, naming its punctuation."""
    speller = span.speller
    names = speller.lexicon.symbols | {".": speller.lexicon.dot}
    phrase: Phrase = []
    address = re.sub("^https?://", "", span.match[0])
    for part in re.findall(r"[^\W\d_]+|\d+|.", address):
        if part.isdecimal():
            phrase.append(spell_group(speller, part))
        elif part.isalpha():
            is_spelled = len(part) == 1 or part in ("www", "uk", "io", "ai", "eu", "fr", "br", "pt")
            phrase.append((spell_letters(part), part) if is_spelled else part)
        else:
            phrase.append((*inflect_entry(names.get(part, "")), ""))
    return phrase
