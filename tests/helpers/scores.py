"""Writing of MIDI and MusicXML scores for tests."""

import mido

from tests.helpers.audio import SAMPLES_DIRECTORY
from vchub.music.song import LEAD_IN_SECONDS

SCORES_DIRECTORY = SAMPLES_DIRECTORY / "scores"
TICKS_PER_BEAT = 100


def write_midi(directory, *tracks, encoding="utf-8"):
    """Write `song.mid`. Each track is a name, followed by its events.

    An event is (beat, duration, pitch), (beat, lyric) or (beat, `mido.MetaMessage`).
    """
    file = mido.MidiFile(ticks_per_beat=TICKS_PER_BEAT, charset=encoding)
    for name, *events in tracks:
        messages = [(0, mido.MetaMessage("track_name", name=name))]
        for event in events:
            match event:
                case beat, duration, pitch:
                    note_on = mido.Message("note_on", note=pitch)
                    messages += [(beat, note_on), (beat + duration, note_on.copy(velocity=0))]
                case beat, str(lyric):
                    messages.append((beat, mido.MetaMessage("lyrics", text=lyric)))
                case _:
                    messages.append(event)
        track = file.add_track()
        previous_tick = 0
        for beat, message in sorted(messages, key=lambda entry: entry[0]):
            tick = round(TICKS_PER_BEAT * beat)
            track.append(message.copy(time=tick - previous_tick))
            previous_tick = tick
    path = directory / "song.mid"
    file.save(path)
    return path


def make_note_xml(name, *syllables, beats=1, extra_xml=""):
    """Return a <note> for a pitch such as "C4", with one of `syllables` on each lyric line."""
    lyrics = "".join(
        f'<lyric number="{number}"><text>{syllable}</text></lyric>'
        for number, syllable in enumerate(syllables, 1)
    )
    pitch = f"<pitch><step>{name[0]}</step><octave>{name[1]}</octave></pitch>"
    return f"<note>{pitch}<duration>{beats}</duration>{extra_xml}{lyrics}</note>"


def write_musicxml(directory, *bars):
    """Write `song.musicxml` with one part, whose measures contain the XML of `bars`."""
    measures = "".join(f"<measure>{bar}</measure>" for bar in bars)
    path = directory / "song.musicxml"
    path.write_text(f'<score-partwise><part id="1">{measures}</part></score-partwise>')
    return path


def list_note_events(song):
    """Return the start, end, pitch and syllable of each note, without the lead-in."""
    return [
        (round(start - LEAD_IN_SECONDS, 3), round(end - LEAD_IN_SECONDS, 3), pitch, syllable)
        for start, end, pitch, syllable, _ in song.notes
    ]
