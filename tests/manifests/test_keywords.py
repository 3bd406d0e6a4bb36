"""Reading listeners' keywords."""

import pytest

from vchub import VchubError
from vchub.manifests.keywords import read_keywords


def test_keyword_scores_are_averaged_over_listeners(tmp_path):
    (tmp_path / "a.csv").write_text("\ufeff83|Very Feminine, slightly clear\r\n\r\n", "utf-8")
    (tmp_path / "b.CSV").write_text('A title;;\n"83|feminine";young;;\n;;;\n')
    assert read_keywords(tmp_path) == {"83": {"feminine": 1.25, "clear": 0.25, "young": 0.5}}


def test_malformed_line_is_reported_with_its_number(tmp_path):
    (tmp_path / "a.csv").write_text("Voices\n7|old\nold,83|feminine\n")
    with pytest.raises(VchubError, match="line 3: it is not like"):
        read_keywords(tmp_path)
