"""The options of the built-in systems, and of speech and singing synthesis."""

from dataclasses import replace

from vchub.card import Option
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE
from vchub.utils.sample_rates import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

SEMITONES = Option(
    "semitones",
    "Pitch shift",
    "Semitones up or down, after matching the voice's pitch.",
    default=0.0,
    minimum=-24,
    maximum=24,
    step=0.5,
)
SEED = Option(
    "seed", "Seed", "The same seed gives the same output.", default=0, minimum=0, maximum=9999
)
FIT_STEPS = Option(
    "fit_steps",
    "Fitting steps",
    "Speaker adaptation steps; 0 skips adaptation and lowers similarity.",
    default=20,
    minimum=0,
    maximum=200,
    affects_voice=True,
)
NEIGHBOR_COUNT = Option(
    "neighbours",
    "Neighbours",
    "The number of nearest reference frames to average.",
    default=4,
    minimum=1,
    maximum=32,
)
CHUNK_MS = Option(
    "chunk_ms",
    "Chunk, ms",
    "Longer chunks raise latency and lower CPU use.",
    default=20,
    minimum=0,
    maximum=240,
    step=20,
    requires_step_multiple=True,
)

# Text-guided conversion.
VOICE_SEED = replace(
    SEED,
    help="Each seed generates a different voice that matches the description.",
    maximum=999_999,
    affects_voice=True,
)
VOICE_GUIDANCE = Option(
    "guidance",
    "Guidance",
    "Classifier-free guidance scale; higher values follow the description more closely.",
    default=2.0,
    minimum=1,
    maximum=8,
    step=0.5,
    affects_voice=True,
)

# Emotion conversion.
STRENGTH = Option(
    "strength",
    "Strength",
    "0 is unchanged, and 2 is exaggerated.",
    default=1.0,
    minimum=0,
    maximum=2,
    step=0.1,
)
PACE = Option(
    "pace",
    "Pace",
    "The fraction of the emotion's duration change to apply; 0 keeps the timing.",
    default=1.0,
    minimum=0,
    maximum=1,
    step=0.1,
)
EMOTION_GUIDANCE = Option(
    "guidance",
    "Guidance",
    "Guidance scale toward the target emotion; 1 disables guidance.",
    default=3.0,
    minimum=1,
    maximum=6,
    step=0.5,
)
NEGATIVE_CONDITION = Option(
    "negative",
    "Negative",
    "The negative condition of guidance: 0 is the source's emotion, 1 the reference's speaker.",
    default=0,
    minimum=0,
    maximum=1,
)

# Arguments of `speak` and `sing`. They apply to every synthesizer, so no card lists them.
SPEED = Option(
    "speed", "Speed", "2 is twice as fast.", default=1.0, minimum=0.5, maximum=2, step=0.05
)
TRANSPOSE = Option(
    "transpose", "Transpose", "Semitones up or down.", default=0.0, minimum=-48, maximum=48
)
VIBRATO = Option(
    "vibrato",
    "Vibrato",
    "Peak deviation in cents, on long notes.",
    default=25.0,
    minimum=0,
    maximum=100,
    step=5,
)
DEFAULT_FIT_OCTAVE = True
# No built-in card has it: it applies to every system, and defaults to that system's own rate.
SAMPLE_RATE_OPTION = Option(
    "sample_rate",
    "Sample rate",
    f"Resample the output to this rate, from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz.",
    default=OUTPUT_SAMPLE_RATE,
    minimum=MIN_SAMPLE_RATE,
    maximum=MAX_SAMPLE_RATE,
)
