"""Rules for times of day, dates and decades."""

import re

from vchub.text.readings import Phrase, Readings, combine_readings, merge_readings
from vchub.text.spans import RATING_CUE, WORD_END, Rule, Span
from vchub.text.speller import Speller, inflect_entry

MERIDIEM = rf"(?i:[ap](?:\. ?m\.?|m){WORD_END})"
DAY = r"(?P<day>[0-3]?\d)(?i:st|nd|rd|th)?(?![\w%]|[.,:/]\d)"
MONTH = (
    r"(?P<month>(?i:january|february|april|june|july|august|september|october|november|december)"
    r"\b|(?:March|May)\b|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?)"
)
WEEKDAY = r"(?:Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)\b\.?"
CENTURY_PIVOT = 50  # A two-digit year below this is in the 2000s.


def get_time_rules(speller: Speller) -> list[Rule]:
    """Return the rules for dates, clock times, durations and decades."""
    hour_mark = "(?: ?h| Uhr| uur| horas| heures)" + WORD_END
    rules = [
        Rule(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d|\2\d)", read_numeric_date),
        Rule(
            r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|(?<!\.)\d\d|(?<=\d\d\.\d\d\.)\d\d)(?!\d|\2\d)",
            read_numeric_date,
        ),
        Rule(r"(\d\d?):([0-5]\d):([0-5]\d)(?!\d)", read_duration),
        Rule(r"(\d\d?):([0-5]\d)\.(\d{1,3})(?!\d)", read_race_time),
        Rule(
            r"(?:(?<=\b[Oo]re )|(?<=\b[Aa]lle )|(?<=\bdalle ))(\d\d?)\.([0-5]\d)(?!\d)",
            read_clock_time,
        ),
        Rule(
            rf"(\d\d?)(?::| ?h ?|\.(?=\d\d(?: ?{MERIDIEM}|{hour_mark})))([0-5]\d)(?!\d)"
            rf"(?:{hour_mark}|min\b)?",
            read_clock_time,
        ),
    ]
    if speller.language == "en":
        rules += [
            Rule(rf"(?:(?<=\d)|(?<=\d )){MERIDIEM}|[ap]\.m\.", read_meridiem),
            Rule(r"(?<!\w)'(0\d)\b(?!')", lambda span: [speller.spell_pairs(span.match[1])]),
            Rule(r"(10{1,3}|1,000)'?s(?= of\b)", read_plural_magnitude),
            Rule(r"'?(\d\d)?([1-9]0|(?<=\d\d)00)'?s\b", read_decade),
            Rule(rf"{MONTH} {DAY}(?:[-\u2013](?P<last_day>[0-3]?\d)\b)?", read_named_date),
            Rule(rf"{DAY}(?:[-\u2013](?P<last_day>[0-3]?\d))? (?:of )?{MONTH}", read_named_date),
            Rule(rf"{MONTH}(?= \d{{4}}\b)", lambda span: [get_month_name(span)]),
            Rule(rf"({WEEKDAY})(?: ?[-\u2013] ?({WEEKDAY})|(?=,? (?:\d|{MONTH})))", read_weekdays),
            Rule(WEEKDAY, read_standalone_weekday),
            Rule(MONTH, read_standalone_month),
            Rule(r"(\d\d?)(/)(\d\d?)()(?![/\w]|[.,]\d)", read_date_without_year),
        ]
    return rules


def spell_clock_time(speller: Speller, hour: int, minute: int) -> Readings:
    """Return the readings of a time of day, such as "nine thirty" and "half past nine"."""
    lexicon = speller.lexicon
    hours = speller.spell_cardinal(hour, "heure" if speller.language == "fr" else "hora")
    if speller.language == "en":
        if not minute:
            ending = (
                ("hundred", "", "o'clock") if hour > 12 or not hour else ("o'clock", "", "hundred")
            )
            return combine_readings(hours[0], ending)
        readings = combine_readings(hours[0], speller.spell_pairs(f"{minute:02}"))
        if minute % 5:
            return readings
        offset = min(minute, 60 - minute)
        offsets = {15: ("quarter", "a quarter"), 30: ("half",)}.get(offset)
        nearest_hour = hour + 1 if minute > 30 else hour
        named_hour = nearest_hour % 12 or 12
        return readings + combine_readings(
            offsets or speller.spell_cardinal(offset),
            "to" if minute > 30 else "past",
            speller.spell_cardinal(named_hour),
        )
    links = (*inflect_entry(lexicon.hour, hour < 2), "")
    unit_names = [
        name.removeprefix("{} ") for name in speller.get_unit_templates("duration-hour", False)
    ]
    if not minute:
        # Where the link is the word "and", it cannot end a time.
        is_link_conjunction = lexicon.hour[:2] in ("y|", "e", "e|")
        return combine_readings(hours, ("", *unit_names) if is_link_conjunction else links)
    minutes = combine_readings(speller.spell_cardinal(minute)[:1], ("", lexicon.minute))
    return merge_readings(
        combine_readings(hours[:3], links, (*minutes, speller.spell_pairs(f"{minute:02}"))),
        combine_readings(hours[:3], unit_names, minutes[0]),
        combine_readings(hours[:3], inflect_entry(lexicon.half_hour))
        if minute == 30 and lexicon.half_hour
        else (),
    )


def read_clock_time(span: Span) -> Phrase | None:
    """Read hours and minutes, unless the hour exceeds 24."""
    hour, minute = int(span.match[1]), int(span.match[2])
    if hour > 24:
        return None
    readings = spell_clock_time(span.speller, hour, minute)
    if not minute and span.precedes(rf" ?{MERIDIEM}| (?:o'clock|noon|midnight)"):
        readings = merge_readings(span.speller.spell_cardinal(hour)[0], readings)
    return [("", span.speller.spell_digits("0")) if span.match[1][0] == "0" else "", readings]


def read_duration(span: Span) -> Phrase:
    """Read hours:minutes:seconds."""
    phrase: Phrase = []
    for digits, unit in zip(span.match.groups(), ("hour", "minute", "second"), strict=True):
        template = span.speller.get_unit_templates(f"duration-{unit}", int(digits) == 1)[0]
        name = template.replace("{}", "").strip()
        if unit == "second":
            phrase.append((span.speller.lexicon.conjunction, ""))
        amount = span.speller.spell_cardinal(int(digits), name)[0]
        phrase.append((f"{amount} {name}", span.speller.spell_pairs(digits)))
    return phrase


def read_race_time(span: Span) -> Phrase:
    """Read minutes:seconds.fraction."""
    speller = span.speller
    minutes, seconds, fraction = span.match.groups()
    return [
        speller.spell_integer(minutes),
        speller.spell_pairs(seconds),
        (speller.get_decimal_word(), ""),
        (speller.spell_digits(fraction), speller.spell_pairs(fraction)),
    ]


def read_plural_magnitude(span: Span) -> Phrase:
    """Read the number in "100s of"."""
    words = span.speller.spell_cardinal(int(span.match[1].replace(",", "")))[0]
    return [words.removeprefix("one ") + "s"]


def read_meridiem(span: Span) -> Phrase:
    """Spell out "a.m." or "p.m."."""
    letter = span.match[0][0].upper()
    return [(f"{letter}.M{span.get_final_period()}", f"{letter}M")]


def read_decade(span: Span) -> Phrase | None:
    """Read "1990s", or "80s" where the context excludes a number of seconds."""
    century, decade = span.match.groups("")
    has_cue = span.follows(
        r"\b(?:the|my|your|his|her|our|their|early|mid|late|upper|lower|low|high|and|or)[ -]"
    )
    has_cue |= span.precedes(r" (?:music|songs?|hits?|rock|pop|style|fashion|movies?|kids?)\b")
    if not (century or has_cue or span.match[0].startswith("'")):
        return None  # Seconds.
    words = span.speller.spell_year(int(century + decade))[0]
    return [re.sub("y$", "ie", words) + "s"]


def read_numeric_date(span: Span) -> Phrase | None:
    """Read a date in the locale's order, or in the other order if only that is a valid date."""
    speller = span.speller
    first, _, second, third = span.match.groups()
    if len(first) == 4:
        year, orders = first, [(int(third), int(second))]
    else:
        year, orders = third, [(int(first), int(second)), (int(second), int(first))]
        if speller.is_month_first:
            orders.reverse()
    dates = [
        spell_day(speller, day, month) for day, month in orders if 0 < day <= 31 and 0 < month <= 12
    ]
    if not dates:
        return None
    if span.follows(r"\bthe "):
        dates = [tuple(reading.removeprefix("the ") for reading in date) for date in dates]
    as_numbers = " ".join(
        speller.spell_integer(part.lstrip("0") or "0")[0] for part in (first, second)
    )
    if not year:
        return [merge_readings(*dates, as_numbers)]
    if len(year) == 4:
        years = speller.spell_year(int(year))
    else:
        century = 2000 if int(year) < CENTURY_PIVOT else 1900
        years = merge_readings(speller.spell_year(century + int(year)), speller.spell_pairs(year))
    if speller.language in ("zh", "yue", "ja"):
        day, month = (speller.spell_cardinal(part)[0] for part in orders[0])
        return [years, f"年 {month} 月 {day}", ("日", "号")]
    link = "de" if speller.language in ("es", "pt") else ""
    return [merge_readings(*dates, as_numbers), link, years]


def read_date_without_year(span: Span) -> Phrase | None:
    """Read a/b as a date where the context excludes a fraction and a rating."""
    first, second = map(int, span.match.group(1, 3))
    if span.precedes(r" (?:of|cups?|tsp|tbsp|inch|mile|stars?)\b") or (first, second) == (24, 7):
        return None
    has_strong_cue = span.follows(
        rf"\b(?:on|due|until|till|thru|through|since|dated|\w+day,?|{WEEKDAY},?) "
    )
    is_fraction = first < second and second in (2, 3, 4, 8)
    has_weak_cue = span.follows(r"\b(?:by|from|before|starting|ends|\d/\d\d? (?:to|-)) ")
    has_other_cue = span.follows(rf"{RATING_CUE}|\bexp\w*\W+") or span.precedes_plural
    is_likely = span.speller.is_month_first and second > 12 and second != 16 and not has_other_cue
    if has_strong_cue or (has_weak_cue and not is_fraction) or is_likely:
        return read_numeric_date(span)
    return None


def spell_day(speller: Speller, day: int, month: int, last_day: int = 0) -> Readings:
    """Spell `day` (to `last_day`, unless that is 0) of `month`, in the locale's order first."""
    name, ordinals = speller.months[month], speller.spell_ordinal(day)
    days = merge_readings(speller.spell_cardinal(day)[0], ordinals)
    if speller.language != "en":
        if day == 1 and speller.language != "es":
            days = merge_readings(ordinals[0], days)
        return combine_readings(days, "de" if speller.language in ("es", "pt") else "", name)
    days = days[::-1]
    if last_day:
        days = combine_readings(days, ("to", ""), speller.spell_ordinal(last_day))
    month_first = combine_readings(name, ("", "the"), days)
    day_first = combine_readings(("the", ""), days, ("of", ""), name)
    return month_first + day_first if speller.is_month_first else day_first + month_first


def read_named_date(span: Span) -> Phrase | None:
    """Read "July 4" or "4 July" in the order in which it is written."""
    match, name = span.match, get_month_name(span)
    day, last_day = int(match["day"]), int(match["last_day"] or 0)
    if not 0 < day <= 31:
        return None
    month = next(number for number, month_name in span.speller.months.items() if month_name == name)
    readings = spell_day(span.speller, day, month, last_day)
    if match.start("month") < match.start("day"):
        return [tuple(sorted(readings, key=lambda reading: not reading.startswith(name)))]
    preferred = next(reading for reading in readings if reading.startswith("the "))
    if span.follows(r"\bthe "):
        preferred = preferred.removeprefix("the ")
    return [merge_readings(preferred + span.get_final_period(), readings)]


def get_month_name(span: Span) -> str:
    """Return the full name of the possibly abbreviated `month` group of `span`."""
    prefix = span.match["month"][:3].title()
    return next(name for name in span.speller.months.values() if name.startswith(prefix))


def read_standalone_month(span: Span) -> Phrase | None:
    """Expand an abbreviated month without a day. Jan, Mar and Jun can be names, and need a cue."""
    name, written = get_month_name(span), span.match[0].rstrip(".")
    if written.title() == name or (
        written in ("Jan", "Mar", "Jun")
        and not span.follows(r"\b(?:in|since|until|early|late|mid)[ -]")
    ):
        return None
    return [name + span.get_final_period()]


def read_standalone_weekday(span: Span) -> Phrase | None:
    """Expand an abbreviated weekday without a date. Mon, Wed, Sat and Sun need a cue."""
    has_cue = span.follows(rf"(?:\b(?:on|by|until|next|last|every)|\b{WEEKDAY}(?:,| or| and| to)) ")
    if span.match[0][:3] in ("Mon", "Wed", "Sat", "Sun") and not has_cue:
        return None
    return [get_weekday_name(span.speller, span.match[0]) + span.get_final_period()]


def get_weekday_name(speller: Speller, abbreviation: str) -> str:
    """Return the full name of an abbreviated weekday."""
    names = speller.locale.days["format"]["wide"].values()
    return next(name for name in names if name.startswith(abbreviation[:3]))


def read_weekdays(span: Span) -> Phrase:
    """Expand an abbreviated weekday before a date, or a range such as "Mon-Fri"."""
    first_day, *last_days = (
        get_weekday_name(span.speller, abbreviation)
        for abbreviation in span.match.group(1, 2)
        if abbreviation
    )
    if not last_days:
        return [first_day]
    return [first_day, ("to", "through"), last_days[0] + span.get_final_period()]
