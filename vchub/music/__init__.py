"""Musical scores: readers of MIDI, MusicXML and text notation, and the F0 contour of a melody."""
