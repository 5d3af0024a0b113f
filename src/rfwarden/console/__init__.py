"""The web console of a live sensor.

`server` answers HTTP, `access` keeps its token and address, `encoding` makes its JSON, and static/ is the page.
"""
