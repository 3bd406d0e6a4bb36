import pytest
import torch

from tests.helpers.audio import load_waveform, make_harmonic_tone
from vchub.dsp.constants import HOP_LENGTH
from vchub.dsp.f0_tracking import track_f0
from vchub.models.singing import lower_high_notes


def test_only_high_notes_are_lowered():
    notes_hz = [700, 300, 700, 300, 700]
    song = torch.cat([load_waveform(make_harmonic_tone(f0_hz, 0.5)) for f0_hz in notes_hz])
    lowered = lower_high_notes(song, torch.tensor(notes_hz).float().repeat_interleave(50))
    actual_notes_hz = track_f0(lowered).view(5, 50)[:, 10:40].median(1).values
    assert actual_notes_hz.tolist() == pytest.approx([200, 300, 200, 300, 200], rel=0.02)
    second_note = slice(55 * HOP_LENGTH, 95 * HOP_LENGTH)
    assert torch.equal(lowered[second_note], song[second_note])
