"""The vchub/2 WER normalizer, and the normalizers of published protocols."""

# ruff: noqa: RUF001

import unicodedata

import jiwer
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.helpers.readings import TEXTS, load_examples
from vchub.evaluation.metrics.normalizers import normalize_pair
from vchub.text.verbalizer import verbalize_text


def count_errors(reference, hypothesis, language="en"):
    counts = jiwer.process_words(*normalize_pair("vchub", reference, hypothesis, language))
    return counts.substitutions + counts.deletions + counts.insertions


@pytest.mark.parametrize(
    ("language", "spellings"),
    [
        ("en", "9:30|nine thirty|9.30|930|9 30|Nine-thirty"),
        ("en", "9:30|half past nine"),
        ("en", "8:00|eight o'clock|8 o'clock|8.00"),
        ("en", "8:00|eight"),
        ("en", "4:50|ten to five"),
        ("en", "9:05|five past nine"),
        ("en", "2.5|two and a half"),
        ("en", "1.5 million|1,500,000"),
        ("en", "$1.50|a dollar fifty"),
        ("en", "7:05 p.m.|7.05pm|seven oh five PM|705 P.M.|seven o five p m"),
        ("en", "8:00 AM|8 a.m.|8am|eight A.M."),
        ("en", "555-0134|five five five zero one three four|5550134|555 0134|5-5-5-0-1-3-4"),
        ("en", "555-0134|five five five, oh one three four|555, 0134"),
        ("en", "1, 2, 3|one two three|123|1,2,3|1-2-3|One, two, three."),
        ("en", "U.S.|US|U S|u.s."),
        ("en", "OK|okay|O.K.|Ok"),
        ("en", "$3.50|three dollars and fifty cents|3 dollars and 50 cents"),
        ("en", "$3.50|three fifty"),
        ("en", "$3.5 trillion|3.5 trillion dollars|three point five trillion dollars"),
        ("en", "£1.5m|£1.5 million|one point five million pounds"),
        ("en", "$1,000,000|$1 million|a million dollars"),
        ("en", "$5-$10|$5 to $10|five to ten dollars|5 to $10"),
        ("en", "50%|fifty percent|50 per cent|50 %"),
        ("en", "105|a hundred and five"),
        ("en", "1,250|twelve hundred and fifty|1250"),
        ("en", "1984|nineteen eighty-four"),
        ("en", "2008|two thousand and eight"),
        ("en", "the 1990s|the nineteen nineties|the 1990's"),
        ("en", "July 4|July 4th|July the fourth"),
        ("en", "July 4|the 4th of July"),
        ("en", "12/05/2024|December 5th, 2024"),
        ("en", "12/05/2024|the twelfth of May 2024"),
        ("en", "3-5 days|three to five days|3 to 5 days"),
        ("en", "24/7|twenty-four seven|24-7"),
        ("en", "1/2|a half|½"),
        ("en", "5 km|five kilometres|5km|5 kilometers"),
        ("en", "-5°C|minus 5 degrees Celsius"),
        ("en", "Henry VIII|Henry the Eighth|HENRY VIII|Henry the 8th"),
        ("en", "Dr. Lee|doctor Lee|DR LEE"),
        ("en", "5 Elm St.|5 Elm Street"),
        ("en", "AA100|A A one hundred|AA 100"),
        ("en", "e-mail|email"),
        ("en", "he's gone|he has gone"),
        ("en", "John's here|John is here"),
        ("en", "can't|cannot|can not"),
        ("en", "R&D|R and D"),
        ("en", "jo@example.com|Jo at example dot com|jo at example.com"),
        ("de", "50 %|fünfzig Prozent|50%|50 Prozent"),
        ("de", "200 €|zweihundert Euro|€200|200 Euro"),
        ("de", "200 €|200 EUR"),
        ("de", "100 $|hundert Dollar"),
        ("de", "3,50 €|drei Euro fünfzig"),
        ("de", "9:30 Uhr|neun Uhr dreißig|9.30 Uhr"),
        ("de", "am 3. Mai|am dritten Mai"),
        ("de", "1984|neunzehnhundertvierundachtzig"),
        ("es", "50 %|cincuenta por ciento"),
        ("es", "200 €|doscientos euros"),
        ("es", "1 casa|una casa"),
        ("es", "8:00|ocho"),
        ("fr", "50 %|cinquante pour cent|50 pour cent"),
        ("fr", "200 €|deux cents euros"),
        ("fr", "9:30|9h30|neuf heures trente|9 h 30"),
        ("it", "50 %|cinquanta per cento"),
        ("pt", "200 €|duzentos euros"),
        ("nl", "50 %|vijftig procent"),
        ("pl", "200 €|dwieście euro"),
        ("ru", "50 %|пятьдесят процентов"),
        ("ru", "-5|минус пять"),
        ("hi", "-5|\u22125"),
        ("ru", "2 $|два доллара"),
        ("ru", "с 5 книгами|с пятью книгами"),
        ("tr", "%50|yüzde elli"),
        ("hi", "50 %|पचास प्रतिशत"),
        ("zh", "50%|百分之五十"),
        ("zh", "200€|两百欧元"),
        ("zh", "9:30|九点三十分"),
        ("ja", "50%|五十パーセント"),
        ("ko", "50%|오십 퍼센트"),
    ],
)
def test_equivalent_spellings_have_no_errors(language, spellings):
    texts = [f"Ab {spelling} cd" for spelling in spellings.split("|")]
    for reference in texts:
        for hypothesis in texts:
            assert count_errors(reference, hypothesis, language) == 0, (reference, hypothesis)


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis", "error_count"),
    [
        ("en", "at 9:30", "at 9:13", 1),
        ("en", "at 9:30", "at nine", 1),
        ("en", "at 8:00", "at eighty", 2),
        ("en", "at 9:30", "at nine thirteen", 1),
        ("en", "15", "fifty", 1),
        ("en", "$5", "five pounds", 1),
        ("en", "the US team", "the us team", 2),
        ("en", "Tell us", "Tell U.S.", 2),
        ("en", "$3.50", "$350", 1),
        ("en", "agent 007", "agent 7", 2),
        ("en", "555-0134", "five five five one three four", 1),
        ("en", "3-5 days", "three five days", 1),
        ("en", "1/2 tsp", "one two teaspoon", 1),
        ("en", "555-0134", "555-0135", 1),
        ("en", "1, 2, 3", "1, 3", 1),
        ("en", "1.5", "15", 3),
        ("en", "15", "50", 1),
        ("en", "-5", "5", 1),
        ("en", "$5", "£5", 1),
        ("en", "$5", "5", 1),
        ("en", "₹5", "5", 1),
        ("en", "90°", "90", 1),
        ("en", "5 mm", "5", 1),
        ("en", "2 + 2", "2 2", 1),
        ("en", "$3 million", "$3 billion", 1),
        ("en", "7 a.m.", "7 p.m.", 1),
        ("en", "U.S.", "U.K.", 1),
        ("en", "first", "one", 1),
        ("en", "a part", "apart", 2),
        ("en", "we're", "were", 2),
        ("en", "The ferry leaves at 9:30.", "The fairy leaves at 930", 1),
        ("de", "50 %", "50", 1),
        ("de", "200 €", "200 $", 1),
        ("zh", "50%", "五十", 1),
        ("xx", "50 km", "60 km", 1),
    ],
)
def test_different_words_are_errors(language, reference, hypothesis, error_count):
    assert count_errors(reference, hypothesis, language) == error_count


@pytest.mark.parametrize("reference", ["$3.50", "555-0134", "John's", "well-known", "1,250"])
@pytest.mark.parametrize("hypothesis", ["", "dog", "the big red dog ran far away"])
def test_unrelated_hypothesis_does_not_change_the_reference(reference, hypothesis):
    expected = normalize_pair("vchub", reference, reference, "en")[0]
    assert normalize_pair("vchub", reference, hypothesis, "en")[0] == expected


def test_spoken_form_of_every_example_has_no_errors():
    for example in load_examples():
        reading = verbalize_text(example.text, *example.locale.split("-"))
        assert count_errors(example.text, reading, example.locale[:2]) == 0, example.text


def test_long_transcript_is_aligned_in_every_region():
    reference = " ".join(f"Ferry {index} leaves at 8:00 from the pier." for index in range(100))
    assert count_errors(reference, reference.replace("8:00", "eight")) == 0


def test_seed_tts_eval_deletes_only_ascii_and_chinese_punctuation():
    assert normalize_pair("seed-tts-eval", "¿It's «5 €» $+?", "Don’t—go。", "en") == (
        "¿it's «5 €»",
        "dontgo",
    )
    assert normalize_pair("seed-tts-eval", "漢語，OK・", "", "zh") == ("汉 语 O K ・", "")


@pytest.mark.parametrize(
    ("language", "first", "second"),
    [
        ("en", "THE US ARMY TOLD US", "The U.S. Army told us."),
        ("en", "I have FIFTY of them", "I've 50 of them."),
        ("en", "Don\u2019t go, Mr. Smith", "do not go mister smith"),
        ("en", "She said 'stop' (twice)...", "she said stop twice"),
        ("en", "\uff46ull colour", "full color"),
        (
            "de",
            "Die Straße hat 50 Häuser",
            unicodedata.normalize("NFD", "die strasse hat fünfzig häuser"),
        ),
        ("de", "10.000 Euro", "zehntausend Euro"),
        (
            "fr",
            "L\u2019été a 21 jours, 10\u202f000 nuits",
            "l'été a vingt-et-un jours dix mille nuits",
        ),
        ("en", "if x < 3 and y > 2 <unk>", "if x 3 and y 2"),
        ("hi", "1,00,000", "100000"),
        ("es", "¿Tienes 15 años?", "tienes quince años"),
        ("ru", "Ещё 5", "еще пять"),
        ("tr", "\u0130STANBUL IRMAK", "istanbul \u0131rmak"),
        ("ar", "كَتَبَ", "كتب"),
        ("hi", "मेरे पास \u096b किताबें हैं।", "मेरे पास 5 किताबें हैं"),
        ("hi", "क्\u200dष \u0958", "क्ष क\u093c"),
        ("zh", "該項目於 2011 年完工\uff0c15 米。", "该项目于二〇一一年完工十五米"),
        ("ja", "ﾜｼﾝﾄﾝ の 内部、3人", "ワシントンの内部三人"),
        ("ko", "안녕 하세요.", unicodedata.normalize("NFD", "안녕하세요")),
    ],
)
def test_case_punctuation_and_encoding_are_ignored(language, first, second):
    assert count_errors(first, second, language) == 0


def test_indic_vowel_signs_are_kept():
    assert normalize_pair("vchub", "किताब", "कुतुब", "hi") == ("किताब", "कुतुब")
    assert normalize_pair("vchub", "தமிழ் மொழி", "", "ta") == ("தமிழ் மொழி", "")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("seed-tts-eval", "it's wellknown sic 50 ok"),
        ("seed-vc", "its wellknown sic 50 “ok”"),
        ("whisper-basic", "it s well known 50 ok"),
    ],
)
def test_protocol_normalizers_keep_their_own_rules(name, expected):
    assert normalize_pair(name, "It's well-known (sic): 50, “OK”?", "", "en") == (expected, "")


@seed(0)
@settings(max_examples=100, deadline=None)
@given(
    TEXTS,
    TEXTS,
    st.sampled_from(["en", "en", "de", "zh", "ja", "hi", "ar", "sw", "ru", "tr", "yue", "xx"]),
    st.sampled_from(["vchub", "vchub", "vchub", "seed-tts-eval", "seed-vc", "whisper-basic"]),
)
def test_any_text_becomes_tokens(reference, hypothesis, language, name):
    for tokens in normalize_pair(name, reference, hypothesis, language):
        assert tokens == " ".join(tokens.split())
    assert count_errors(reference, reference, language) == 0


@seed(0)
@settings(deadline=None)
@given(TEXTS)
def test_whisper_basic_equals_the_copy_in_transformers(text):
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer

    expected = " ".join(BasicTextNormalizer()(text).split())
    assert normalize_pair("whisper-basic", text, "", "en")[0] == expected
