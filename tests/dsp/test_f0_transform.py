import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vchub.dsp.f0_transform import F0Stats, convert_f0, transpose_singing_f0


@given(st.floats(80, 300), st.floats(80, 300), st.floats(-6, 6))
def test_converted_median_is_the_target_median_plus_semitones(source_hz, target_hz, semitones):
    voiced_f0_hz = source_hz * torch.linspace(-0.2, 0.2, 101).exp2()
    f0_hz = torch.cat([torch.zeros(7), voiced_f0_hz])
    actual = convert_f0(f0_hz, F0Stats(math.log2(target_hz), 0.2), semitones)
    assert not actual[:7].any()
    assert float(actual[7:].median()) == pytest.approx(target_hz * 2 ** (semitones / 12), rel=1e-3)


def test_vibrato_across_the_maximum_f0_stays_in_one_octave():
    f0_hz = 988 * (0.04 * (0.35 * torch.arange(300)).sin()).exp2()
    assert transpose_singing_f0(f0_hz, None, 2).log2().diff().abs().max() < 0.1
