import pytest

from vchub import VchubError
from vchub.training.corpus import read_corpus, select_validation_speakers


def test_clip_outside_a_speaker_directory_is_rejected(tmp_path):
    (tmp_path / "clip.wav").touch()
    with pytest.raises(VchubError, match=r"clip\.wav is not inside a speaker's directory"):
        read_corpus(tmp_path)


def test_small_corpus_holds_out_its_smallest_usable_speaker():
    assert select_validation_speakers({"large": 600, "small": 9, "unusable": 3}) == {"small"}
    with pytest.raises(VchubError, match="only large has"):
        select_validation_speakers({"large": 600, "unusable": 3})
