"""Signal processing without learned parameters: mel, F0, loudness, postfilters, augmentation."""
