"""Finding plugin files, validating their declarations, and building their cards."""

import re

import pytest

import vchub
from tests.helpers.cli import run_cli
from tests.helpers.plugins import make_copy_plugin, write_plugin_file
from vchub import VchubError, add_plugins, registry
from vchub.registry import find_card

OPTION = {"default": 1, "minimum": 0, "maximum": 2}
LOOPBACK_URL = "http://127.0.0.1:7871"  # Only declared: no test here connects to it.


@pytest.mark.parametrize(
    ("declaration", "problem"),
    [
        ({}, "one of command, gradio and callable"),
        (make_copy_plugin() | {"callable": "a:b"}, "only one"),
        ({"command": "python x.py {source}"}, "command: it must be a list"),
        ({"command": ["x", "{sauce}", "{output}"]}, "{sauce} is not a valid placeholder"),
        ({"command": ["x", "{source.__class__}", "{output}"]}, "is not a valid placeholder"),
        ({"command": ["x", "{source", "{output}"]}, "must be doubled"),
        ({"command": ["x", "{source}"]}, "{output} or {output_folder}"),
        ({"command": ["x", "{cases}", "{source}"]}, "{source} is not a valid placeholder"),
        (make_copy_plugin() | {"timout": 3}, "timout: there is no such key"),
        (make_copy_plugin() | {"timeout": 0}, "timeout: input should be greater than 0"),
        (make_copy_plugin() | {"api_name": "/x"}, "api_name applies to gradio"),
        (make_copy_plugin() | {"needs_voice": True}, "must agree"),
        (make_copy_plugin() | {"task": "emotion"}, "needs {emotion}"),
        (make_copy_plugin() | {"options": {"k": OPTION}}, "no effect without {k}"),
        ({"callable": "a:b", "options": {"voice": OPTION}}, "cannot be named 'voice'"),
        ({"callable": "a:b", "options": {"verbose": OPTION}}, "cannot be named 'verbose'"),
        ({"command": ["x", "{source}", "{output}", False]}, "put it in quotes"),
        ({"callable": "a.b"}, "module:function"),
    ],
)
def test_invalid_declaration_is_explained_and_not_registered(tmp_path, declaration, problem):
    with pytest.raises(VchubError, match=f"(?s)plugins.toml.*mine: .*{re.escape(problem)}"):
        add_plugins(write_plugin_file(tmp_path, mine=declaration))
    assert "mine" not in [card.name for card in vchub.systems()]


def test_plugin_cannot_reuse_a_built_in_name(tmp_path):
    with pytest.raises(VchubError, match="already a system named myna"):
        add_plugins(write_plugin_file(tmp_path, Myna=make_copy_plugin()))


def test_plugin_files_are_read_from_configured_locations_only(tmp_path, monkeypatch):
    def list_systems(*arguments, **environment):
        monkeypatch.setattr(registry, "_cards_by_plugin_file", {})  # As in a new process.
        return run_cli("systems", *arguments, cwd=tmp_path, **environment)

    path = write_plugin_file(tmp_path, mine=make_copy_plugin())
    assert "mine" not in list_systems().stdout
    assert "mine" in list_systems(VCHUB_PLUGINS=path).stdout
    assert "mine" in list_systems(VCHUB_HOME=tmp_path).stdout
    path.write_text("[systems")
    assert "TOML" in list_systems("--plugins", path).stderr


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        (make_copy_plugin(), False),
        (make_copy_plugin() | {"remote": True}, True),
        ({"gradio": LOOPBACK_URL}, True),
        ({"gradio": LOOPBACK_URL, "remote": False}, False),
    ],
)
def test_card_reports_whether_a_plugin_is_remote(tmp_path, declaration, expected):
    add_plugins(write_plugin_file(tmp_path, mine=declaration))
    assert find_card("mine").is_remote is expected
    assert find_card("myna").is_remote is False
