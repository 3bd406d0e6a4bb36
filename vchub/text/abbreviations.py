"""Rules for abbreviations, Roman numerals and symbols."""

import re

from vchub.text.identifiers import spell_letters
from vchub.text.quantities import CURRENCY_SYMBOLS, build_alternation, get_unit_names
from vchub.text.readings import Phrase, combine_readings, merge_readings
from vchub.text.spans import WORD_END, Rule, Span
from vchub.text.speller import Speller, inflect_entry
from vchub.text.times import MERIDIEM

ROMAN_NUMERAL = (
    r"(?=[IVXLCDM])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})(?<=[IVXLCDM])"
)
ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
STREET_TYPES = {"St": "street", "Dr": "drive"}
COMPASS_POINTS = {"N": "north", "S": "south", "E": "east", "W": "west"}
OPTIONAL_SYMBOLS = "<>#~"  # A speaker may omit these.
QUEENS = ("isabel", "elizabeth", "élisabeth")  # Names of queens that do not end in "a".


def get_abbreviation_rules(speller: Speller) -> list[Rule]:
    """Return the rules for titles, abbreviations, initials and Roman numerals."""
    lexicon = speller.lexicon
    rules = []
    if lexicon.titles:
        names = build_alternation(lexicon.titles | lexicon.abbreviations)
        labels = build_alternation(lexicon.number_labels)
        rules += [
            Rule(rf"({labels})(?= ?\d)", read_number_label),
            Rule(rf"({names})(?:(?<=[./])|{WORD_END}\.?)", read_abbreviation),
        ]
    if speller.language == "en":
        rules.append(Rule(r"([NSEW])\.?(?= (?:[A-Z][a-z]|\d))", read_compass_point))
    elif lexicon.titles:  # Romance languages also write titles in lowercase: "il dott. Rossi".
        titles = build_alternation(name.lower() for name in lexicon.titles)
        rules.append(Rule(rf"({titles})\.?(?= [A-ZÀ-Ý])", read_lowercase_title))
    return [
        *rules,
        Rule(r"(?<!\.)(?:[^\W\d_]\.){2,6}(?:[^\W\d_]\b)?|[A-Z]\.[A-Z]\b", read_initialism),
        Rule(rf"({ROMAN_NUMERAL})(e|ème|(?<=\bI)er)?{WORD_END}", read_roman_numeral),
        Rule(r"(ii|iii|iv|vii|viii|ix|xii|xiii|xiv|xvi{0,3}|xix)\b", read_lowercase_numeral),
        Rule(r"([A-Z])\.(?= [A-Z])", read_initial),
        Rule(r"(?<=[a-z] )A(?= [a-z])", read_letter_a),
    ]


def get_symbol_rules(speller: Speller) -> list[Rule]:
    """Return the rules for operators, dashes, primes and other symbols."""
    return [
        Rule(r"(?<=[\d ])[x*](?= ?\d)|(?<=\d)x\b", read_multiplication),
        Rule(r"\^([-\u2212])?(\d{1,4})(?!\d)", read_exponent),
        Rule(r"[-\u2013\u2212](?= ?[$€£]?\d)", read_dash),
        Rule(
            r"(?<=\d):(?=\d)", lambda span: [(*inflect_entry(speller.lexicon.range_word), "", "by")]
        ),
        Rule(
            r"(?<=\d)(?:[\"”\u2033]|'')|(?<=\d)['\u2032](?: ?(\d\d?)(?:[\"”\u2033]|'')?)?",
            read_prime,
        ),
        Rule(r"[&+@=\u00d7÷±≈≤≥§%$€£]|[~<>#](?= ?[$€£]?\d)|(?<= )[<>](?= )", read_symbol),
    ]


def read_number_label(span: Span) -> Phrase | None:
    """Expand a label before a number, such as "No." or "pp."."""
    is_negation = span.match[1] == "no." and span.follows(r"\b(?:sa(?:id|ys?)|or|vot\w+|oh),? ")
    return None if is_negation else [span.speller.lexicon.number_labels[span.match[1]]]


def read_compass_point(span: Span) -> Phrase | None:
    """Read the direction in a street's name, as in "W. 42nd St."."""
    precedes_street = span.precedes(
        r" (?:\w+ ){1,2}(?:St|Street|Ave|Avenue|Rd|Road|Blvd|Boulevard|Drive|Lane)\b"
    )
    if not precedes_street or not span.follows(r"(?:^|\d |\b(?:on|onto|at|to|and|of) )"):
        return None
    return [(COMPASS_POINTS[span.match[1]], span.match[1])]


def read_lowercase_title(span: Span) -> Phrase | None:
    """Expand a lowercase title before a name, as in "il dott. Rossi"."""
    entry = span.speller.lexicon.titles.get(span.match[1].capitalize())
    return [inflect_entry(entry)] if entry and len(span.match[1].rstrip(".")) > 1 else None


def read_abbreviation(span: Span) -> Phrase | None:
    """Expand a title or an abbreviation. The context disambiguates "St." and "Dr."."""
    lexicon, name = span.speller.lexicon, span.match[1]
    if name not in lexicon.titles:
        preferred, *alternatives = lexicon.abbreviations[name].split("|")
        return [(preferred + span.get_final_period(), *alternatives)]
    titles = tuple(lexicon.titles[name].split("|"))
    precedes_name = span.precedes(" [A-ZÀ-Ý]")
    if span.speller.language == "en" and name in STREET_TYPES:
        precedes_name = precedes_name and not span.get_final_period()
        # A street's name is capitalized, or an ordinal, and does not start the sentence.
        follows_name = re.search(
            r"(?:(?:[^.!?]|\b[NSEW]\.) [A-Z]\w+|\d(?:st|nd|rd|th)) $", span.before
        )
        if name == "St" and not span.precedes(" [A-ZÀ-Ý]"):  # "Saint" needs a name after it.
            follows_name = follows_name or re.search(r"\w $", span.before)
        if follows_name and (not precedes_name or re.search(r"\d (?:[A-Z]\w+ )+$", span.before)):
            return [(STREET_TYPES[name] + span.get_final_period(), *titles)]
        return [(*titles, STREET_TYPES[name])]
    is_word = name in ("Gen", "Rep", "Hon", "Col", "Rev", "Sen", "M.") and (
        not precedes_name or not span.match[0].endswith(".")
    )
    is_word |= name in ("Me", "Det", "Brig", "Eng", "Lic", "Ing") and not precedes_name
    return None if is_word else [titles]


def read_initialism(span: Span) -> Phrase:
    """Spell out dotted letters, such as "U.S."."""
    letters = span.match[0].replace(".", "")
    return [(spell_letters(letters) + span.get_final_period(), letters)]


def read_initial(span: Span) -> Phrase | None:
    """Drop the period after an initial, which would end the sentence."""
    if span.match[1] == "I" or (span.speller.language == "en" and span.get_final_period()):
        return None
    return [spell_letters(span.match[1])]


def read_letter_a(span: Span) -> Phrase | None:
    """Read a capital A inside a sentence, as in "vitamin A is", as a letter."""
    return [spell_letters("A")] if span.speller.language == "en" else None


def read_lowercase_numeral(span: Span) -> Phrase:
    """Read a lowercase Roman numeral that cannot be a word, such as "viii"."""
    return [span.speller.spell_cardinal(parse_roman_numeral(span.match[0].upper()))]


def parse_roman_numeral(numeral: str) -> int:
    """Return the value of a well-formed uppercase Roman numeral."""
    values = [ROMAN_VALUES[letter] for letter in numeral]
    return sum(
        -value if value < following else value
        for value, following in zip(values, [*values[1:], 0], strict=True)
    )


def read_roman_numeral(span: Span) -> Phrase | None:
    """Read a Roman numeral where its neighbors show that it is not a word or an initial."""
    speller, lexicon = span.speller, span.speller.lexicon
    numeral, suffix = span.match.groups()
    value = parse_roman_numeral(numeral)
    previous_words = re.findall(r"[^\W\d_]+", re.split(r"[^\w -]", span.before)[-1])[-2:]
    previous = previous_words[-1] if previous_words else ""
    is_queen = previous.lower() in QUEENS or previous.endswith("a")
    cardinals = speller.spell_cardinal(value)
    ordinals = speller.spell_ordinal(value, "feminine" if is_queen else "masculine")
    if suffix:
        return [ordinals] if speller.language == "fr" and numeral[0] in "IVX" else None
    if value >= 100 and len(numeral) > 3:
        return [speller.spell_year(value)]
    if value >= 100 or numeral == "L" or span.precedes(r"'[a-z]{2}|'[dm]|-[a-z]"):
        return None
    if speller.language == "it" and span.next_word == "secolo":
        return [speller.spell_ordinal(value)]
    if speller.language == "en":
        ordinals = combine_readings(("the", ""), ordinals)
    if previous.lower() in lexicon.numbered_nouns:
        if numeral == "I" and speller.language == "en" and not previous.istitle():
            return None
        return [ordinals + cardinals if speller.language == "it" else cardinals + ordinals]
    names = previous_words if len(numeral) > 1 else [previous]
    if any(name.lower() in lexicon.monarchs for name in names) and previous[0].isupper():
        if len(numeral) == 1 and span.precedes(r"\.? [A-Z]"):
            return None  # A middle initial.
        if numeral == "I" and speller.language == "en":
            has_title = previous_words[0].lower() in lexicon.monarchs
            if not has_title and not span.precedes(r"[.,;]|$| of\b|'s"):
                return None  # "I told Charles I was late."
        return [
            ordinals + cardinals if value <= lexicon.max_regnal_ordinal else cardinals + ordinals
        ]
    is_number = re.fullmatch("[IVX]{2,}", numeral) and numeral not in ("XX", "XXX")
    if is_number and (numeral != "IV" or (previous.istitle() and len(previous) > 3)):
        return [cardinals + ordinals]
    # eSpeak would say "Roman four" for IV.
    return [spell_letters(numeral)] if len(numeral) > 1 else None


def read_exponent(span: Span) -> Phrase:
    """Read "^2", which `clean_text` also makes of a superscript."""
    speller, digits = span.speller, span.match[2]
    sign = speller.get_minus_words() if span.match[1] else ""
    readings = combine_readings(
        inflect_entry(speller.lexicon.power), sign, speller.spell_integer(digits)
    )
    if speller.language == "en" and not sign:
        name = {"2": ("squared",), "3": ("cubed",)}.get(digits, ())
        ordinals = combine_readings("to the", speller.spell_ordinal(int(digits)), ("", "power"))
        readings = merge_readings(name, readings, ordinals)
    return [readings]


def read_multiplication(span: Span) -> Phrase | None:
    """Read "x" or "*" after a number as a product, a dimension or a score."""
    if not span.follows(r"\d(?:[a-z]{0,2}|[\"']) ?"):
        return None
    readings = inflect_entry(span.speller.lexicon.symbols.get("\u00d7", "x"))
    is_dimension = span.precedes(r" ?\d") and not span.precedes(r"[ \d.]+(?:=|is |equals )")
    if span.speller.language == "pt" and is_dimension:
        is_score = span.follows(r"\b(?:venc|ganh|perd|empat|derrot|gole|placar|vitória).*")
        return [merge_readings("a" if is_score else "por", readings)]
    return [merge_readings("by", readings) if is_dimension and "by" in readings else readings]


def read_dash(span: Span) -> Phrase | None:
    """Read a dash before a number as "to" or "minus", unless it is a hyphen or a pause."""
    lexicon = span.speller.lexicon
    if span.follows(r"\d ?") and span.precedes(r" ?[\d.]+ ?="):
        return [span.speller.get_minus_words()]
    previous = re.search(r"(\d{1,9}) $", span.before)
    following = re.match(r" \D?(\d{1,9})", span.after)
    is_ascending = previous and following and int(previous[1]) < int(following[1])
    follows_time = span.follows(rf"(?:\d[:h]\d\d|\d ?{MERIDIEM}|\dh) ?")
    if is_ascending or follows_time or span.follows(r"\d(?:[a-z]{0,2}|[%€°]|°[CF])"):
        return [(*inflect_entry(lexicon.range_word), "")]
    return [("", "dash")] if span.follows(r"[^\W\d]") else None


def read_prime(span: Span) -> Phrase | None:
    """Read the marks for feet and inches, unless they close a quotation."""
    if span.speller.language != "en":
        return None
    if span.match[1]:
        inches = span.speller.spell_cardinal(int(span.match[1]))
        return [("foot", "feet", ""), inches, ("", "inches")]
    mark = span.match[0]
    is_quoted = span.follows(r"(?:^|\s)[\"“'][^\"”]*")
    if mark not in "\u2032\u2033" and (is_quoted or not span.precedes(" [A-Za-z]")):
        return None
    is_singular = span.follows(r"\b(?:an? [\d.]+|1)")
    return [inflect_entry("foot/feet" if mark in "'\u2032" else "inch/inches", is_singular)]


def read_symbol(span: Span) -> Phrase | None:
    """Read a symbol by its name in the lexicon."""
    symbol = span.match[0]
    if symbol == "%" or symbol in CURRENCY_SYMBOLS:
        return [get_unit_names(span.speller, symbol, False)]
    entry = span.speller.lexicon.symbols.get(symbol)
    if not entry:
        return None
    readings = inflect_entry(entry)
    return [(*readings, "") if symbol in OPTIONAL_SYMBOLS else readings]
