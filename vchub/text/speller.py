"""Numbers, units, currencies and months as words, from Unicode CLDR data."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.numbers import get_currency_name, get_decimal_symbol
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from vchub.text.lexicons import LEXICONS, Lexicon
from vchub.text.readings import Readings, combine_readings, merge_readings

MAX_CARDINAL_DIGITS = 18  # CLDR's rules end at 10**18.
PLURAL_SAMPLES = (1, 2, 5, 11, 21, 100, 1.5)  # At least one in each CLDR plural category.
DEFAULT_REGIONS = {"en": "US", "pt": "BR"}
INDIC_LANGUAGES = frozenset(
    "as bn brx doi gu hi kn kok ks mai ml mni mr ne or pa sa sat sd ta te ur".split()  # noqa: SIM905
)
# In thousands, or in lakhs and crores.
GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(?:([., '])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})")


class Number(NamedTuple):
    """The digits of a written number. `is_grouped` means that it had thousands separators."""

    integer: str  # Digits without separators; empty in ".5".
    fraction: str = ""
    is_grouped: bool = False

    @property
    def is_one(self) -> bool:
        """Whether the number is written as 1, so that its noun is singular."""
        return self.integer == "1" and not self.fraction


def inflect_entry(entry: str, is_singular: bool = False) -> Readings:
    """Return the readings of a lexicon entry, those that agree with `is_singular` first."""
    forms = [alternative.split("/") for alternative in entry.split("|")]
    return merge_readings((form[0 if is_singular else -1] for form in forms), *forms)


class Speller:
    """Spells in one language. Where CLDR has no data, digits and symbols are returned unchanged."""

    def __init__(self, language: str, region: str) -> None:
        self.language = language
        self.lexicon = LEXICONS.get(language, Lexicon())
        self.locale = Locale("en")
        self.has_locale = False
        for territory in (None, DEFAULT_REGIONS.get(language), region or None):
            with suppress(UnknownLocaleError, ValueError):
                if territory or not self.has_locale:
                    self.locale, self.has_locale = Locale(language, territory), True
        self.decimal_symbol = get_decimal_symbol(self.locale)
        date_pattern = self.locale.date_formats["short"].pattern
        self.is_month_first = date_pattern.index("M") < date_pattern.index("d")
        self.months = self.locale.months["format"]["wide"]
        rules_language = {"tl": "fil"}.get(language, language)
        self._engine = None
        if rules_language in RbnfEngine.get_supported_languages():
            self._engine = RbnfEngine.for_language(rules_language)

    def parse_number(self, text: str) -> Number | None:
        """Parse either convention of separators. The locale decides only cases such as 1.250."""
        if text.isdigit():
            return Number(text)
        integer, separator, fraction = re.split(r"(\D)(?=\d+$)", text)
        is_decimal = separator == self.decimal_symbol and separator not in integer
        if GROUPED_INTEGER.fullmatch(text) and not is_decimal:
            return Number(re.sub(r"\D", "", text), is_grouped=True)
        if separator not in ".," or separator in integer:
            return None
        if GROUPED_INTEGER.fullmatch(integer):
            return Number(re.sub(r"\D", "", integer), fraction, is_grouped=True)
        if re.fullmatch(r"\d*", integer) and (separator == "." or self.language != "en"):
            return Number(integer, fraction)
        return None

    def spell_cardinal(self, value: int, noun: str = "") -> Readings:
        """Return every inflection of `value`; the first agrees with `noun`, if one follows."""
        if self.language == "en":
            return self._spell_english_cardinal(value)
        forms = self._apply_rules(value, FormatPurpose.CARDINAL)
        preferred = forms.get(f"spellout-cardinal-{self.guess_gender(noun)}")
        if self.language == "it" and (value != 1 or re.match("z|s[^aeiou].*[^a]$|gn|ps", noun)):
            preferred = None  # "ventuno case", "uno studente".
        readings = merge_readings([preferred] if preferred else [], forms.values())
        if self.language == "de":
            readings = merge_readings(readings, re.sub("^ein(?=hundert|tausend)", "", readings[0]))
        if self.language in INDIC_LANGUAGES and 0 <= value < 10**12:
            from indic_numtowords import num2words

            with suppress(LookupError):  # Its tables have gaps.
                readings = merge_readings(num2words(str(value), self.language) or (), readings)
        return readings or (str(value),)

    def _spell_english_cardinal(self, value: int) -> Readings:
        rulesets = ("spellout-cardinal", "spellout-cardinal-verbose")  # Without and with "and".
        forms = self._apply_rules(value, FormatPurpose.CARDINAL, rulesets)
        readings = [forms[name].replace(",", "") for name in rulesets]
        if self.locale.territory != "US":
            readings.reverse()
        if 1000 < value < 10_000 and value // 100 % 10:
            hundreds, remainder = divmod(value, 100)
            tail = (
                combine_readings(("", "and"), self.spell_cardinal(remainder)) if remainder else ""
            )
            readings += combine_readings(self.spell_cardinal(hundreds), "hundred", tail)
        return merge_readings(readings, (re.sub("^one ", "a ", words) for words in readings))

    def spell_ordinal(self, value: int, ruleset_suffix: str = "masculine") -> Readings:
        """Return every inflection of the ordinal, first that of the CLDR `ruleset_suffix`."""
        forms = self._apply_rules(value, FormatPurpose.ORDINAL)
        names = (f"spellout-ordinal-{ruleset_suffix}", "spellout-ordinal")
        readings = merge_readings((forms[name] for name in names if name in forms), forms.values())
        if self.language == "en":
            return merge_readings(readings, readings[0].removeprefix("one "))
        return readings or self.spell_cardinal(value)

    def spell_year(self, value: int) -> Readings:
        """Return the readings of `value` as a year, such as "nineteen eighty-four"."""
        years = self._apply_rules(value, FormatPurpose.YEAR).values()
        if self.language in ("en", "de"):
            return merge_readings(years, self.spell_cardinal(value), self.spell_pairs(str(value)))
        return merge_readings(self.spell_cardinal(value), years)

    def spell_digits(self, digits: str) -> str:
        """Spell `digits` one at a time."""
        return " ".join(self.spell_cardinal(int(digit))[0] for digit in digits)

    def spell_pairs(self, digits: str) -> str:
        """Spell `digits` two at a time from the right: 905 is "nine oh five"."""
        words = []
        for end in range(2 - len(digits) % 2, len(digits) + 1, 2):
            pair = digits[max(0, end - 2) : end]
            if self.language == "en" and pair[0] == "0" and len(pair) == 2:
                words.append("hundred" if pair == "00" else f"oh {self.spell_digits(pair[1])}")
            else:
                words.append(self.spell_integer(pair)[0])
        return " ".join(words)

    def spell_integer(self, digits: str, noun: str = "") -> Readings:
        """Spell `digits` as a cardinal, or one by one if it has a leading zero or is too long."""
        if len(digits) > (2 if digits[0] == "0" else MAX_CARDINAL_DIGITS):
            return (self.spell_digits(digits),)
        cardinals = self.spell_cardinal(int(digits), noun)
        if digits[0] == "0" and len(digits) > 1:
            return merge_readings(self.spell_digits(digits), cardinals)
        return cardinals

    def spell_number(self, number: Number, noun: str = "") -> Readings:
        """Return the readings of an integer or a decimal; the first agrees with `noun`."""
        if not number.fraction:
            return self.spell_integer(number.integer, noun)
        integer = self.spell_integer(number.integer or "0")[:2]
        if self.language == "en" and not number.integer.strip("0"):
            integer = ("zero", "", "nought") if number.integer else ("", "zero")
        fraction = merge_readings(
            self.spell_digits(number.fraction),
            self.spell_digits(number.fraction.rstrip("0") or "0"),
        )
        if self.language != "en" and len(number.fraction) <= 3 and number.fraction[0] != "0":
            fraction = merge_readings(self.spell_integer(number.fraction)[0], fraction)
        readings = combine_readings(integer, self.get_decimal_word(), fraction)
        if self.language == "en" and number.fraction == "5" and number.integer.strip("0"):
            readings += combine_readings(integer, "and a half")
        with suppress(ValueError):  # Slavic languages, for example, name the denominator.
            if len(number.integer + number.fraction) <= 9 and self.language not in LEXICONS:
                value = f"{number.integer or 0}.{number.fraction}"
                forms = self._apply_rules(value, FormatPurpose.CARDINAL)
                return merge_readings(forms.values(), readings)
        return readings

    def get_decimal_word(self) -> str:
        """Return the word for the decimal separator, such as "point"."""
        words = next(iter(self._apply_rules("7.7", FormatPurpose.CARDINAL).values()), "")
        if self.language == "es" and self.decimal_symbol == ".":
            return self.lexicon.dot
        return words.replace(self.spell_digits("7"), "").strip()

    def get_minus_words(self) -> Readings:
        """Return the readings of a minus sign."""
        if self.lexicon.minus:
            return inflect_entry(self.lexicon.minus)
        return (self.spell_cardinal(-7)[0].replace(self.spell_digits("7"), "").strip(),)

    def guess_gender(self, noun: str) -> str:
        """Guess from the ending of `noun`. Return "" if it is absent or a function word."""
        noun = noun.lower()
        if not noun or noun in self.lexicon.function_words or not self.lexicon.function_words:
            return ""
        return "feminine" if re.fullmatch(self.lexicon.feminine_pattern, noun) else "masculine"

    @lru_cache(1024)  # noqa: B019 (get_speller keeps instances alive anyway)
    def get_unit_templates(self, unit: str, is_singular: bool) -> Readings:
        """Return the names of the CLDR `unit`, each with {} where the number goes."""
        counts = (1 if is_singular else 5, *PLURAL_SAMPLES)
        names = (format_unit(count, unit, "long", locale=self.locale) for count in counts)
        templates = (
            " ".join(re.sub(r"\d+(?:\D\d)?", " {} ", name, count=1).split()) for name in names
        )
        extra_entry = self.lexicon.unit_templates.get(unit)
        return merge_readings(templates, extra_entry.split("|") if extra_entry else ())

    @lru_cache(1024)  # noqa: B019
    def get_currency_names(self, code: str, is_singular: bool) -> Readings:
        """Return the names of the currency with the ISO 4217 `code`."""
        counts = (1 if is_singular else 5, *PLURAL_SAMPLES)
        names = merge_readings(get_currency_name(code, count, self.locale) for count in counts)
        if entry := self.lexicon.currencies.get(code):
            return merge_readings(inflect_entry(entry, is_singular), names)
        # Speakers omit the country that CLDR's names include, as in "US-Dollar".
        return merge_readings(names, *(re.split("[ -]", name) for name in names))

    @lru_cache(4096)  # noqa: B019
    def _apply_rules(
        self, value: int | str, purpose: FormatPurpose, rulesets: tuple[str, ...] = ()
    ) -> dict[str, str]:
        """Return the spelling of `value` by ruleset name, the default ruleset first."""
        if self._engine is None:
            return {}
        try:
            result = self._engine.format_number(value, purpose, list(rulesets) or None)
        except RbnfError, ValueError:  # The language has no rule for this value or purpose.
            return {}
        return {result.text_ruleset: result.text} | result.text_by_ruleset


@lru_cache(256)
def get_speller(language: str, region: str = "") -> Speller:
    """Return the shared `Speller` of a locale."""
    return Speller(language, region)
