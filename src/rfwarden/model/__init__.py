"""Models and their verdicts.

`model` holds the manifest, `calibration` its facts about a site, and `file` stores both. `recogniser` gives verdicts:
`network` runs LSNet, and `gallery` compares a burst with the known classes by the distances of `mahalanobis`.
"""
