"""The stages of the detector, in order: spectrogram, noise floor, continuous signals, CFAR, box fit and filters."""
