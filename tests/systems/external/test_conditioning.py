"""The description and emotion arguments of command plugins."""

import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import write_plugin_file, write_script
from vchub import VchubError, convert

# Copies the source, and records its third argument, or "a file" if that is an existing path.
RECORDING_PROGRAM = """
    with open("argument.txt", "w") as file:
        file.write("a file" if os.path.isfile(sys.argv[3]) else sys.argv[3])
    shutil.copy(*sys.argv[1:3])
"""


def add_recording_plugin(directory, task, placeholder):
    """Register the system `recorder`, and return the path at which it records `placeholder`."""
    command = write_script(
        directory, "recorder", RECORDING_PROGRAM, "{source}", "{output}", placeholder
    )
    vchub.add_plugins(write_plugin_file(directory, recorder={"command": command, "task": task}))
    return directory / "argument.txt"


def test_plugin_receives_a_sanitized_description(tmp_path):
    argument_path = add_recording_plugin(tmp_path, "text-guided", "{description}")
    convert(SOURCE_PATH, describe="--rm a\n{deep} man", system="recorder")
    assert argument_path.read_text() == "rm a {deep} man"


def test_plugin_receives_a_normalized_emotion_label_or_a_clip(tmp_path):
    argument_path = add_recording_plugin(tmp_path, "emotion", "{emotion}")
    convert(SOURCE_PATH, emotion="Surprise", system="recorder")
    assert argument_path.read_text() == "surprised"
    convert(SOURCE_PATH, emotion=REFERENCE_PATH, system="recorder")
    assert argument_path.read_text() == "a file"
    with pytest.raises(VchubError, match="and not the voice"):
        convert(SOURCE_PATH, emotion="sad", voice=REFERENCE_PATH, system="recorder")
