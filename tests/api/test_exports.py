"""The public names: introspection of their signatures, and what using them imports."""

import inspect
import subprocess
import sys
import textwrap

import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH
from vchub.card import Card, Option
from vchub.registry.plugins import ExternalCard
from vchub.systems.converter import Converter
from vchub.systems.streaming import Latency, LiveStream

CALLABLE_EXPORTS = [
    pytest.param(module, name, id=f"{module.__name__}.{name}")
    for module in (vchub, vchub.listen)
    for name in module.__all__
    if name != "listen"
]


def check_signatures(target):
    """Raise `NameError` if an annotation of `target` or of its public methods is undefined."""
    if not (inspect.isclass(target) and issubclass(target, BaseException)):
        inspect.signature(target)
    for name, method in inspect.getmembers(target, inspect.isfunction):
        if not name.startswith("_"):
            inspect.signature(method)


@pytest.mark.parametrize(("module", "name"), CALLABLE_EXPORTS)
def test_export_supports_inspect_signature(module, name):
    check_signatures(getattr(module, name))


@pytest.mark.parametrize("cls", [Card, Option, ExternalCard, Converter, Latency, LiveStream])
def test_public_class_supports_inspect_signature(cls):
    check_signatures(cls)


def test_invalid_arguments_are_rejected_without_importing_torch():
    program = """
        import sys, vchub
        clip = sys.argv[1]
        calls = [(vchub.convert, [clip]), (vchub.open_stream, []), (vchub.speak, ["Hello"])]
        for function, arguments in calls:
            try:
                function(*arguments, voice=clip, semitones=99)
            except vchub.VchubError as error:
                print("from -24 to 24" in str(error), "torch" in sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), REFERENCE_PATH]
    output = subprocess.check_output(command, text=True)
    assert output.splitlines() == ["True False"] * 3
