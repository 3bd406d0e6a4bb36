"""`audio_seconds` as a limit on the decoding of a plugin's output."""

from dataclasses import replace

import pytest

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import add_script_plugin
from vchub import VchubError, convert, describe_voice
from vchub.listening.arena import Arena
from vchub.registry import find_card
from vchub.ui.components.widgets import load_sample_cases
from vchub.ui.server.limits import PUBLIC_LIMITS
from vchub.utils.progress import ignore_progress

COPY_SOURCE = "shutil.copy(sys.argv[1], sys.argv[2])"
LIMITS = replace(PUBLIC_LIMITS, audio_seconds=2).request_limits
DECODER_ERROR = "mine wrote no usable audio: it is longer than the limit of 2 seconds"


def test_decoding_stops_at_the_limit_of_its_own_request(tmp_path):
    add_script_plugin(tmp_path, COPY_SOURCE)
    with pytest.raises(VchubError, match=DECODER_ERROR):
        convert(SOURCE_PATH, system="mine", voice=REFERENCE_PATH, limits=LIMITS)
    assert convert(SOURCE_PATH, system="mine", voice=REFERENCE_PATH).seconds > 4


def test_decoding_of_a_described_voice_stops_at_the_limit(tmp_path):
    arguments = ("{source}", "{output}", "{description}")
    add_script_plugin(tmp_path, COPY_SOURCE, arguments, task="text-guided")
    with pytest.raises(VchubError, match=DECODER_ERROR):
        describe_voice("a deep voice", system="mine", limits=LIMITS)


def test_decoding_of_an_arena_output_stops_at_the_limit(tmp_path):
    add_script_plugin(tmp_path, COPY_SOURCE)
    with pytest.raises(VchubError, match=DECODER_ERROR):
        Arena([find_card("mine")], load_sample_cases(), None, "cpu", ignore_progress, LIMITS)
