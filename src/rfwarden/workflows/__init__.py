"""Whole jobs that need no training, each the library function behind a command.

| Module | Job |
|---|---|
| `site` | Opening and changing the model that a site uses, with its additions |
| `grouping`, `group_folders` | Sorting unlabelled recordings into kinds, and linking them into a folder for each |
| `enrolment` | Adding a class from a few recordings or a live track |
| `calibration` | Learning a site's background, and setting its alert thresholds |
| `evaluation` | Open-set metrics on labelled recordings |
| `simulation`, `stand_ins` | Writing a simulated scene, and simulated data sets |
| `report` | HTML reports of a scan and of an evaluation, and the plots of a training run |
"""
