"""Rules for numbers with their signs, ranges, currencies and units, and for fractions."""

import re
import unicodedata
from collections.abc import Iterable

from vchub.text.readings import Phrase, Readings, combine_readings, merge_readings
from vchub.text.spans import RATING_CUE, WORD_END, Rule, Span
from vchub.text.speller import MAX_CARDINAL_DIGITS, Number, Speller, inflect_entry
from vchub.text.times import spell_clock_time

CURRENCY_SYMBOLS = {
    "US$": "USD", "CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD", "NZ$": "NZD", "HK$": "HKD",
    "R$": "BRL", "$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW", "₽": "RUB",
    "₺": "TRY", "₴": "UAH", "₪": "ILS", "zł": "PLN", "Kč": "CZK",
}  # fmt: skip
CURRENCY_SYMBOLS |= {
    code: code for code in (*CURRENCY_SYMBOLS.values(), "CHF", "CNY") if code != "TRY"
}
UNITS = {
    symbol: unit
    for unit, symbols in {
        "concentr-percent": "% \u066a", "concentr-permille": "‰", "angle-degree": "°",
        "temperature-celsius": "°C ℃ ºC", "temperature-fahrenheit": "°F ℉ ºF",
        "length-kilometer": "km км", "length-meter": "m", "length-centimeter": "cm см",
        "length-millimeter": "mm мм", "length-micrometer": "µm μm", "length-nanometer": "nm",
        "length-mile": "mi", "length-yard": "yd yds", "length-foot": "ft",
        "area-square-meter": "m² m2", "area-square-kilometer": "km² km2",
        "area-square-foot": "ft² sqft", "area-hectare": "ha", "volume-cubic-meter": "m³ m3",
        "volume-liter": "l L", "volume-milliliter": "ml mL", "volume-centiliter": "cl",
        "volume-gallon": "gal", "volume-quart": "qt", "volume-deciliter": "dl dL",
        "volume-teaspoon": "tsp tsps", "volume-tablespoon": "tbsp tbsps Tbsp",
        "mass-kilogram": "kg кг", "mass-gram": "g", "mass-milligram": "mg",
        "mass-microgram": "µg μg mcg", "mass-pound": "lb lbs", "mass-ounce": "oz",
        "duration-year": "yr yrs", "duration-hour": "h hr hrs", "duration-minute": "min mins",
        "duration-second": "s sec secs", "duration-millisecond": "ms",
        "speed-kilometer-per-hour": "km/h kph", "speed-mile-per-hour": "mph",
        "speed-meter-per-second": "m/s", "consumption-mile-per-gallon": "mpg",
        "digital-kilobyte": "kB KB", "digital-megabyte": "MB", "digital-gigabyte": "GB",
        "digital-terabyte": "TB", "frequency-hertz": "Hz", "frequency-kilohertz": "kHz",
        "frequency-megahertz": "MHz", "frequency-gigahertz": "GHz", "power-watt": "W",
        "power-kilowatt": "kW", "power-megawatt": "MW", "power-gigawatt": "GW",
        "power-horsepower": "hp", "energy-kilowatt-hour": "kWh", "energy-kilocalorie": "kcal",
        "electric-volt": "V", "electric-milliampere": "mA", "electric-ohm": "Ω",
        "energy-calorie": "cal", "energy-kilojoule": "kJ", "pressure-hectopascal": "hPa",
        "pressure-kilopascal": "kPa", "duration-microsecond": "µs μs", "duration-nanosecond": "ns",
    }.items()
    for symbol in symbols.split()
}  # fmt: skip
# CLDR has no names for these.
ENGLISH_UNITS = {
    "¢": "cent/cents",
    "p": "pence|P",
    "dB": "decibel/decibels",
    "Mbps": "megabits per second",
    "Gbps": "gigabits per second",
    "mAh": "milliamp hours",
    "sq ft": "square foot/square feet",
    "in.": "inch/inches",
    "mmHg": "millimeters of mercury",
    "fl oz": "fluid ounce/fluid ounces",
    "fl. oz": "fluid ounce/fluid ounces",
    "sq. ft": "square foot/square feet",
    "sq m": "square meter/square meters",
    "sq km": "square kilometer/square kilometers",
    "sq mi": "square mile/square miles",
    "bps": "basis point/basis points|B.P.S|bits per second",
    "kbps": "kilobits per second",
    "ppm": "parts per million|P.P.M",
    "rpm": "R.P.M|revolutions per minute",
    "bpm": "beats per minute|B.P.M",
    "fps": "frames per second|F.P.S",
    "psi": "P.S.I",
    "pts": "points",
    "pcs": "pieces",
    "wk": "week/weeks",
    "wks": "weeks",
    "mo": "month/months",
    "mos": "months",
}
PER_WORDS = {"mo": "month", "wk": "week", "pc": "piece"}
MAGNITUDE_EXPONENTS = {
    "k": 3,
    "m": 6,
    "mn": 6,
    "mln": 6,
    "mld": 9,
    "bi": 9,
    "b": 9,
    "bn": 9,
    "md": 9,
    "mds": 9,
    "t": 12,
    "tn": 12,
}
VULGAR_FRACTIONS = "¼½¾⅐-⅞"
# An English amount before one of these is a modifier, and so singular: "$20 bills".
PRICED_NOUNS = (
    "bill|note|coin|deal|contract|fine|fee|budget|loan|grant|bonus|prize|fund|package|project|"
    "lawsuit|settlement|investment|gift|ticket|voucher|question"
)
CURRENCY_WORDS = "(?:de )?(?:pesos?|dollars?|dólar(?:es)?|bucks|euros?|pounds?|reais)"
MAX_DEGREE_SIGN_ORDINAL = 20
LIKELY_YEARS = range(1010, 2100)
MIN_CODE_DIGITS = 7  # An ungrouped integer this long is an identifier, unless it is round.


def build_alternation(options: Iterable[str]) -> str:
    """Return a regular expression that matches the longest of the literal `options`."""
    return "|".join(map(re.escape, sorted(options, key=len, reverse=True)))


def get_quantity_rules(speller: Speller) -> list[Rule]:
    """Return the rules for fractions, ordinals and quantities, the most specific first."""
    is_english = speller.language == "en"
    spaced_group = " 000" if is_english else r"[ ']\d{3}"
    number = (
        rf"(?>(?:[1-9]\d{{0,2}}(?:{spaced_group}){{1,6}}(?!\d)|\d+|(?<![\w.])(?=\.\d))"
        r"(?:[.,]\d+){0,12})"
    )
    currency = build_alternation(CURRENCY_SYMBOLS)
    unit = build_alternation([*UNITS, *(ENGLISH_UNITS if is_english else ())])
    magnitude = (
        rf"(?:[ -]?(?i:{speller.lexicon.magnitude_pattern})|(?i:[mbt]n|[kmbt])(?![²³/]s?\b|[²³])"
        rf"| ?(?:bn|[kM]|Mds?)(?= ?[€$£])| (?:bn|bi|ml[nd])){WORD_END}"
    )
    quantity = (
        rf"(?P<sign>(?<![^\s(=:])[-\u2212])?(?:(?P<currency>{currency}|%) ?)?"
        rf"(?P<first>{number})(?P<first_magnitude>{magnitude})?"
        rf"(?:[-\u2013](?:{currency})?(?P<second>{number})(?![:/]\d|st|nd|rd|th)"
        rf"(?P<second_magnitude>{magnitude})?)?"
        rf"(?:(?P<gap>[ -]?)(?P<unit>(?:{currency})(?! ?\d)|{unit})"
        rf"(?:(?<![A-Za-z0-9])|{WORD_END}(?!'|-[^\W\d]|\.[^\W\d]\.))(?P<period>\.(?= [a-z]))?)?"
        rf"(?: ?/ ?(?P<per>[^\W\d_]{{1,12}}){WORD_END})?"
    )
    english_rules = [
        Rule(r"(\d{1,2}) ?(ft|st) (\d{1,2}) ?(?:in|lbs?)\b", read_compound_measure),
        # Lower numbers are seats and apartments.
        Rule(r"([6-9]\d|[1-5]\d\d) ?([CF])\b(?![-.]\w)", read_temperature),
        Rule(r"([1-9]\d?)(ers?)\b", read_suffixed_number),
    ]
    return [
        *(english_rules if is_english else []),
        Rule(
            rf"(?:(?P<whole>\d{{1,3}})[ -]?)?(?P<symbol>[{VULGAR_FRACTIONS}])"
            rf"(?: ?(?P<unit>{unit}){WORD_END})?",
            read_fraction,
        ),
        Rule(
            r"(?:(?P<whole>\d{1,3})[ -](?=[1-9]/\d\d?\b))?"
            r"(?P<numerator>\d{1,4}(?:[.,]\d\d?)?)[/\u2044](?P<denominator>\d{1,4})(?![/\d]|[.,]\d)"
            rf"(?:(?:th|rd)s?\b| ?(?P<unit>{unit}){WORD_END})?",
            read_fraction,
        ),
        Rule(
            rf"(\d{{1,9}}|\d{{1,3}}(?:,\d{{3}}){{1,4}})((?i:{speller.lexicon.ordinal_suffix})|°)"
            + WORD_END,
            read_ordinal,
        ),
        Rule(quantity, read_quantity),
    ]


def read_quantity(span: Span) -> Phrase | None:
    """Read a number or a range with its sign, magnitude, currency, unit and rate."""
    match, speller = span.match, span.speller
    numbers = [speller.parse_number(text) for text in match.group("first", "second") if text]
    parsed = [number for number in numbers if number]
    if len(parsed) < len(numbers):
        return None
    symbol = match["currency"] or match["unit"] or ""
    magnitudes = [
        (text or "").strip(" -") for text in match.group("first_magnitude", "second_magnitude")
    ][: len(parsed)]
    if not symbol and magnitudes[-1] == "m" and not span.precedes(r" (?:people|users|views)\b"):
        symbol, magnitudes = "m", [""] * len(parsed)
    if match["currency"] and not parsed[-1].fraction[1:] and span.precedes(rf" {CURRENCY_WORDS}\b"):
        symbol = ""  # "$500 pesos"
    if symbol == "p" and (match["gap"] or len(parsed[-1].integer) > 2):
        return [*read_bare_number(span, parsed[-1]), "P"] if len(parsed) == 1 else None

    is_attributive = speller.language == "en" and (
        match["gap"] == "-"
        or (span.follows(r"\ban? (?:\w+-\w+,? )?") and bool(span.next_word))
        or (symbol in CURRENCY_SYMBOLS and span.precedes(rf" (?:{PRICED_NOUNS})s?\b"))
    )
    is_singular = (parsed[-1].is_one and not magnitudes[-1]) or is_attributive
    names = get_unit_names(speller, symbol, is_singular)
    noun = (names[0].partition(" ")[0] if symbol else "") or span.next_word
    phrase: Phrase = [speller.get_minus_words()] if match["sign"] else []

    for index, (number, magnitude) in enumerate(zip(parsed, magnitudes, strict=True)):
        is_last = index == len(parsed) - 1
        if index:
            # A score or an identifier can be said without "to", but a range of amounts cannot.
            is_range = bool(symbol or magnitude) or span.precedes_plural
            links = inflect_entry(speller.lexicon.range_word)
            if is_british_score(span) and not symbol:
                phrase.append(("", *links, "for"))
            else:
                phrase.append(links if is_range and not is_score(span) else (*links, ""))
        if not symbol and not any(magnitudes):
            phrase += read_bare_number(span, number)
        elif symbol in CURRENCY_SYMBOLS and len(number.fraction) == 2 and not any(magnitudes):
            phrase.append(spell_price(speller, number, CURRENCY_SYMBOLS[symbol]))
        else:
            amount = spell_amount(speller, number, magnitude, noun, has_unit=bool(symbol))
            phrase.append(amount)
            if symbol:
                phrase.append(link_unit(speller, amount[0], names) if is_last else ("", *names))
            if symbol and is_last and span.precedes(r" (?:to|and|or) [$€£]?\d"):
                phrase[-1] = (*phrase[-1], "")  # "$5 to $10" is also "five to ten dollars".
    if symbol in UNITS:
        phrase = _apply_prefix_templates(
            phrase, speller.get_unit_templates(UNITS[symbol], is_singular)
        )
    if match["currency"] and match["unit"]:  # "$5 USD"
        phrase.append(("", match["unit"]))
    if match["per"]:
        phrase += spell_rate(speller, match["per"], is_price=symbol in CURRENCY_SYMBOLS)
    return phrase


def _apply_prefix_templates(phrase: Phrase, templates: Readings) -> Phrase:
    """Add the readings that put the unit, the last part of `phrase`, first: "yüzde elli" (50%)."""
    prefix_templates = [template for template in templates if not template.startswith("{}")]
    if not prefix_templates:
        return phrase
    amounts = combine_readings(*phrase[:-1])
    readings = (template.format(amount) for template in prefix_templates for amount in amounts)
    return [merge_readings(readings, combine_readings(*phrase))]


def is_score(span: Span) -> bool:
    """Return whether the matched pair of integers does not ascend, as in 3-1."""
    first, second = (text or "" for text in span.match.group("first", "second"))
    return first.isdigit() and second.isdigit() and (len(first), first) >= (len(second), second)


def is_british_score(span: Span) -> bool:
    """Return whether the match is a score that is said without "to": 2-0, but not the hours 9-5."""
    speller, (first, second) = span.speller, span.match.group("first", "second")
    is_british = speller.language == "en" and not speller.is_month_first
    return is_british and is_score(span) and (second == "0" or len(first) > 2)


def read_bare_number(span: Span, number: Number) -> Phrase:
    """Read a number without a unit, which can also be a year, a time or an identifier."""
    speller, digits = span.speller, number.integer
    readings = speller.spell_number(number, "" if is_score(span) else span.next_word)
    if speller.language == "en" and digits == "0" and is_score(span):
        readings = merge_readings(
            "nil" if is_british_score(span) else readings, readings, "nil", "nothing"
        )
    if number.fraction:
        if len(number.fraction) != 2 or not 0 < len(digits) <= 3:
            return [readings]
        # Prices and times are said without the point: 9.30 is "nine thirty".
        clock = spell_clock_time(speller, int(digits), int(number.fraction))
        is_time = (
            speller.language == "en"
            and not speller.is_month_first
            and span.follows(r"\b(?:at|until|till) ")
            and int(digits) < 24
            and int(number.fraction) in range(0, 60, 5)
        )
        return [merge_readings(clock, readings) if is_time else merge_readings(readings, clock)]
    if len(digits) > MAX_CARDINAL_DIGITS:
        return [readings]
    if speller.language != "en" and (span.precedes(r"\.|-\w") or precedes_month(span)):
        ordinals = speller.spell_ordinal(int(digits))
        is_first_day = digits == "1" and speller.language != "es" and precedes_month(span)
        readings = merge_readings(ordinals[:1] if is_first_day else (), readings, ordinals)
    if number.is_grouped:
        groups = re.findall(r"\d+", span.match["first"]) if " " in span.match["first"] else ()
        separate = " ".join(speller.spell_integer(group)[0] for group in groups)
        return [merge_readings(readings, [separate] if separate else ())]
    if len(digits) < 3:
        return [readings]
    return [_add_year_and_code_readings(span, digits, readings)]


def _add_year_and_code_readings(span: Span, digits: str, readings: Readings) -> Readings:
    """Add the readings of `digits` as a year and as an identifier, first where they are likely."""
    speller = span.speller
    digit_by_digit, pairs = speller.spell_digits(digits), speller.spell_pairs(digits)
    is_round = digits.endswith("000")
    if len(digits) == 4 and digits[0] != "0":
        years = speller.spell_year(int(digits))
        is_year = speller.language in ("en", "de") and int(digits) in LIKELY_YEARS
        if int(digits) < 1900 and int(digits) % 100 and span.precedes_plural:  # "1024 rows"
            is_year = is_year and span.follows(r"\b(?:in|the|of|since|by|until) ")
        readings = merge_readings(years if is_year else (), readings, years)
    has_cue = span.follows(rf"\b(?:{speller.lexicon.code_cues})(?:[.:]| is| al| para)? ")
    is_zip_code = len(digits) == 5 and re.search(r"[a-z],? [A-Z]{2} $", span.before)
    is_code = is_zip_code or (has_cue and not digits.endswith("00"))
    if not is_round and (
        is_code or len(digits) >= (5 if span.follows("[a-z]") else MIN_CODE_DIGITS)
    ):
        readings = merge_readings(digit_by_digit, readings)
    elif (
        speller.language == "en"
        and not is_round
        and span.follows(r"[a-z]-?|\b(?:room|port|flight|boeing|airbus|route|highway|ad|a\.d\.) ")
    ):
        readings = merge_readings(pairs, readings)
    return merge_readings(readings, digit_by_digit, pairs)


def precedes_month(span: Span) -> bool:
    """Return whether the name of a month follows `span`."""
    return span.next_word in span.speller.months.values()


def spell_amount(
    speller: Speller, number: Number, magnitude: str, noun: str, has_unit: bool
) -> Readings:
    """Spell `number` with its `magnitude`, which is a word, an abbreviation such as bn, or ""."""
    if not magnitude:
        readings = speller.spell_number(number, noun)
        if speller.language == "en" and len(number.integer) == 3 and not number.fraction:
            return merge_readings(readings, speller.spell_pairs(number.integer))
        return readings
    exponent = MAGNITUDE_EXPONENTS.get(magnitude.lower(), 0)
    word = speller.lexicon.magnitudes.get(exponent, magnitude)
    power = next((key for key, name in speller.lexicon.magnitudes.items() if name == word), 0)
    # Millions are nouns, but a number of thousands agrees with what it counts.
    amounts = speller.spell_number(number, noun if word == "mil" else word)
    readings = combine_readings(amounts, word)
    if exponent in speller.lexicon.magnitudes and not number.fraction and len(number.integer) < 4:
        readings = merge_readings(
            speller.spell_cardinal(int(number.integer) * 10**exponent), readings
        )
    elif number.is_one and speller.language == "en":
        readings = merge_readings(readings, f"a {word}")
    if power and 0 < len(number.fraction) <= 3 and len(number.integer) < 4:
        value = int(number.integer + number.fraction.ljust(power, "0"))
        readings = merge_readings(readings, speller.spell_cardinal(value))
    as_written = combine_readings(amounts, magnitude.upper() if exponent else magnitude)
    # Without a unit, 4K and 12B are names.
    is_name = not has_unit and magnitude in ("k", "K", "b", "B", "t", "T") and not number.fraction
    return merge_readings(as_written if is_name else (), readings, as_written)


def spell_price(speller: Speller, number: Number, code: str) -> Readings:
    """Spell an amount with two decimals in the currency with the ISO 4217 `code`."""
    lexicon, cent_count = speller.lexicon, int(number.fraction)
    names = speller.get_currency_names(code, number.integer == "1")
    units = speller.spell_integer(number.integer or "0", names[0])
    if speller.language == "en" and number.integer == "1":
        units += ("a",)
    whole = combine_readings(units, names)
    as_decimal = combine_readings(speller.spell_number(number), names[:2])
    if not cent_count:
        return merge_readings(whole, as_decimal)
    cent_entry = "penny/pence|P" if (speller.language, code) == ("en", "GBP") else lexicon.cent
    cent_names = inflect_entry(cent_entry, cent_count == 1)
    cents = speller.spell_cardinal(cent_count, cent_names[0])[0]
    links = (*inflect_entry(lexicon.cent_link), "")
    return merge_readings(
        () if number.integer.strip("0") else combine_readings(cents, cent_names),
        *(combine_readings(unit, names[:2], links, cents, (*cent_names, "")) for unit in units[:3]),
        combine_readings(units, speller.spell_pairs(number.fraction)),
        as_decimal,
    )


def get_unit_names(speller: Speller, symbol: str, is_singular: bool) -> Readings:
    """Return the readings of `symbol` that follow a number."""
    if not symbol:
        return ("",)
    if symbol in CURRENCY_SYMBOLS:
        return (*speller.get_currency_names(CURRENCY_SYMBOLS[symbol], is_singular), symbol)
    if symbol not in UNITS:
        return (*inflect_entry(ENGLISH_UNITS[symbol], is_singular), symbol)
    templates = speller.get_unit_templates(UNITS[symbol], is_singular)
    return merge_readings((name[3:] for name in templates if name.startswith("{} ")), symbol)


def link_unit(speller: Speller, amount: str, names: Readings) -> Readings:
    """Add the preposition that Romance languages put after millions: "dos millones de euros"."""
    link = speller.lexicon.partitive
    if not link or not re.search(r"\b(?:m|b|tr)il(?:l?i[oa]|l[oó]|h)\w+$", amount):
        return names
    is_elided = speller.language == "fr" and names[0][:1] in "aeiou"
    return merge_readings((f"d'{name}" if is_elided else f"{link} {name}" for name in names), names)


def spell_rate(speller: Speller, denominator: str, is_price: bool) -> Phrase:
    """Spell the "/month" of "$20/month", given the `denominator` "month"."""
    links = inflect_entry(speller.lexicon.per)
    name = get_unit_names(speller, denominator, True)[0] if denominator in UNITS else denominator
    if speller.language == "en":
        name = PER_WORDS.get(name, name)
        article = "an" if re.match("[aeio]|hour", name) else "a"
        links = (article, *links) if is_price else (*links, article)
    return [links, (name, denominator)]


def read_compound_measure(span: Span) -> Phrase:
    """Read feet and inches, or stone and pounds."""
    major, minor = (span.speller.spell_cardinal(int(text)) for text in span.match.group(1, 3))
    if span.match[2] == "ft":
        return [
            major,
            ("feet", "foot"),
            minor,
            (*inflect_entry("inch/inches", minor == ("one",)), ""),
        ]
    return [major, "stone", minor, (*inflect_entry("pound/pounds", minor == ("one",)), "")]


def read_temperature(span: Span) -> Phrase | None:
    """Read a temperature without its degree sign, as in "400F"."""
    digits, scale = span.match.groups()
    if span.follows(r"\b(?:room|suite|unit|flat|apt|apartment|seat|gate|section|form)\.? #?"):
        return None
    amounts = spell_amount(span.speller, Number(digits), "", "", has_unit=True)
    return [amounts, (*get_unit_names(span.speller, f"°{scale}", False), scale)]


def read_suffixed_number(span: Span) -> Phrase:
    """Read a number and its suffix as one word, as in "49ers"."""
    return [span.speller.spell_cardinal(int(span.match[1]))[0].removesuffix("e") + span.match[2]]


def read_ordinal(span: Span) -> Phrase | None:
    """Read a number with an ordinal suffix, in the gender of its suffix or of the next word."""
    speller, value = span.speller, int(span.match[1].replace(",", ""))
    suffix = span.match[2].lstrip(".")
    gender = speller.guess_gender(span.next_word)
    is_degrees = not gender or speller.language == "fr"
    if suffix == "°" and (is_degrees or value > MAX_DEGREE_SIGN_ORDINAL):
        return None  # Degrees. Before a noun, the sign is a common substitute for º.
    if suffix.startswith("nd") and speller.language == "fr":
        return ["seco" + suffix]
    if suffix.startswith(("ª", "re", "ère")) or (suffix == "°" and gender == "feminine"):
        return [speller.spell_ordinal(value, "feminine")]
    is_shortened = speller.language == "es" and (gender or suffix == "er")  # "tercer piso"
    return [speller.spell_ordinal(value, "masculine-adjective" if is_shortened else "masculine")]


def read_fraction(span: Span) -> Phrase | None:
    """Read a/b as a fraction, a rating ("out of") or two numbers (24/7)."""
    speller, groups = span.speller, span.match.groupdict()
    if symbol := groups.get("symbol"):
        numerator_text, denominator_text = unicodedata.normalize("NFKC", symbol).split("\u2044")
    else:
        numerator_text, denominator_text = groups["numerator"], groups["denominator"]
    if not (number := speller.parse_number(numerator_text)):
        return None
    numerator, denominator = float(numerator_text.replace(",", ".")), int(denominator_text)
    numerator_readings, denominator_readings = (
        speller.spell_number(number),
        speller.spell_integer(denominator_text),
    )
    rating = combine_readings(
        numerator_readings, inflect_entry(speller.lexicon.out_of), denominator_readings
    )
    years = [
        speller.spell_year(int(text))
        for text in (numerator_text, denominator_text)
        if re.fullmatch(r"\d{4}", text)
    ]
    if len(numerator_text) == 4 and years:
        numerator_readings = years[0]
    if len(denominator_text) == 4:
        denominator_readings = years[-1]
    pair = combine_readings(
        numerator_readings,
        ("", *inflect_entry(speller.lexicon.symbols.get("/", ""))),
        denominator_readings,
    )
    is_proper = 0 < numerator < denominator and not number.fraction
    fraction = spell_fraction(speller, int(numerator), denominator) if is_proper else ()
    has_rating_cue = span.follows(RATING_CUE)
    is_common = denominator in (2, 3, 4, 5, 6, 8, 16, 32, 64) or numerator == 1
    if is_proper and (symbol or groups["whole"] or (is_common and not has_rating_cue)):
        preferred = fraction
    elif numerator <= denominator and (denominator in (5, 10, 100) or has_rating_cue):
        preferred = rating
    elif speller.language == "en" and span.follows(r"\b(?:pressure|bp)\b.*"):
        preferred = combine_readings(numerator_readings, "over", denominator_readings)
    else:
        preferred = pair if speller.language == "en" else rating
    is_measure = preferred is fraction and (symbol or groups["whole"] or groups["unit"])
    phrase: Phrase = [merge_readings(preferred, fraction, rating, () if is_measure else pair)]
    names = get_unit_names(speller, groups["unit"], not groups["whole"])
    noun = names[0].partition(" ")[0] or span.next_word
    gender = speller.guess_gender(noun)
    if preferred is fraction and gender:
        if denominator == 2:
            phrase = [merge_readings(speller.lexicon.half_by_gender[gender], *phrase)]
        elif not groups["whole"]:
            phrase.append((speller.lexicon.partitive, ""))
    if groups["whole"]:
        if speller.language == "en":
            phrase = [merge_readings(re.sub("^one ", "a ", preferred[0]), *phrase)]
        phrase = [
            speller.spell_integer(groups["whole"], noun),
            speller.lexicon.conjunction,
            *phrase,
        ]
    return [*phrase, names]


def spell_fraction(speller: Speller, numerator: int, denominator: int) -> Readings:
    """Return the readings of a proper fraction, such as "two thirds"."""
    numerator_readings = speller.spell_cardinal(numerator, "medio")
    if speller.language in ("zh", "yue", "ja"):
        link = "分の" if speller.language == "ja" else "分之"
        return combine_readings(speller.spell_cardinal(denominator)[0], link, numerator_readings)
    names = speller.spell_ordinal(denominator, "masculine-plural" if numerator > 1 else "masculine")
    if numerator > 1 and speller.language in ("en", "pt"):
        names = (f"{names[0]}s",)
    if speller.language == "en":
        names = (names[0].removeprefix("one "),)
    if entry := speller.lexicon.denominators.get(denominator):
        names = merge_readings(
            inflect_entry(entry, numerator == 1), names if denominator > 2 else ()
        )
    if speller.language == "en" and numerator == 1:
        return merge_readings(combine_readings(("one", "a", "an", ""), names), f"{names[0]} a")
    return combine_readings(numerator_readings, names)
