"""The live sensor. `watching.Watch` is the entry point.

    sources/ -> inputs, each with scan's engine and its health -> alerts -> journal, sinks/
        ^------ scheduler, from bands and their sweep_plan <--------'

`incidents` reads the journal as a timeline, by its `journal_index`, and `history_report` makes a page of that.
`events` has what a sensor reports, `clips` and `raw_iq` the IQ kept with an alert, `model_reload` the model in use, and
`console_state` what the console shows. This file imports nothing, so that `stdin` can start before NumPy has loaded.
"""
