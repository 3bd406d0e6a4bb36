"""Placeholder substitution in a plugin's command."""

from hypothesis import given
from hypothesis import strategies as st

from vchub.systems.external.config import fill_placeholders


@given(st.text(), st.text(st.characters(exclude_characters="{}")))
def test_substituted_value_is_never_parsed_as_a_placeholder(value, prefix):
    template = prefix + "{name}{{}}"
    assert fill_placeholders([template], {"name": value}) == [prefix + value + "{}"]
