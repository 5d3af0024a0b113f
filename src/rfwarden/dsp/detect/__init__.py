"""The steps of `dsp.detector`.

cells        The power spectrogram
floor        The noise floor, with `continuous` for signals that lie in it and `brief` for short captures
search       CFAR: the threshold that sets the false-alarm rate
boxes        Fitting a box in time and frequency
shadows      The leakage mask around a strong burst
collisions   Overlapping bursts, fragments and clean intervals
closeup      Time-domain checks
"""
