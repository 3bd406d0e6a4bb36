"""Every system uses only what Apple's GPU supports, checked on a simulated device.

The test runs this module in a subprocess, because registering the device is irreversible.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch

import vchub
from tests.helpers.audio import REFERENCE_PATH, REPOSITORY_ROOT, SOURCE_PATH
from vchub import Audio, read_audio, registry
from vchub.api import engine
from vchub.tasks import build_sample_request


def save_excerpt(path, duration_seconds, output_directory):
    audio = read_audio(path)
    excerpt = Audio(audio.samples[: duration_seconds * audio.rate], audio.rate)
    return excerpt.save(output_directory / path.name)


def run_systems_on_simulated_device(directory):
    """Return, by system and task, the count of operators run on the device and the violations."""
    from tests.helpers import simulated_mps

    engine.select_device = lambda name: simulated_mps.DEVICE
    source_path = save_excerpt(SOURCE_PATH, 1, directory)
    reference_path = save_excerpt(REFERENCE_PATH, 3, directory)
    with simulated_mps.SimulatedMps():
        # The control has one violation of each kind, to show that they are detected.
        ones = torch.ones(2, device=simulated_mps.DEVICE)
        ones.double()
        ones.add(torch.ones(2))
        ones.mode()
        reports = {"control": simulated_mps.pop_report()}
        for card in registry.CARDS:
            for task in card.tasks:
                request = build_sample_request(task, card.name, source_path, reference_path, 1)
                arguments = dict(request.arguments)
                if any(option.name == "fit_steps" for option in card.options):
                    arguments["fit_steps"] = 1
                function = getattr(vchub, request.function_name)
                function(request.source, directory / "output.wav", **arguments)
                reports[f"{card.name} {task}"] = simulated_mps.pop_report()
    return reports


def test_systems_use_no_float64_or_unsupported_operator_on_the_device(tmp_path):
    subprocess.run([sys.executable, "-m", __name__, tmp_path], cwd=REPOSITORY_ROOT, check=True)
    reports = json.loads((tmp_path / "reports.json").read_text())
    _, control_violations = reports.pop("control")
    assert [violation.partition(" at ")[0] for violation in control_violations] == [
        "add.Tensor with a CPU operand",
        "mode",
        "torch.float64",
    ]
    assert {name: violations for name, (_, violations) in reports.items() if violations} == {}
    for name in ("myna zero-shot", "zsdevc emotion", "dreamvc text-guided"):
        operator_count, _ = reports[name]
        assert operator_count > 50


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    all_reports = run_systems_on_simulated_device(output_directory)
    (output_directory / "reports.json").write_text(json.dumps(all_reports))
