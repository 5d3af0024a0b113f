"""The one streaming pipeline from samples to detections and tracks.

`pipeline` reads a recording, and `inference` detects its bursts and extracts their features. `tracking` groups them
into emitters with the help of `pri`, and `verdicts` confirms a track for an alert. `files` scans files and folders,
and `fields` gives a detection's JSON.
"""
