"""The one streaming pipeline from samples to detections."""
