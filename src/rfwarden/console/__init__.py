"""The web console of a live sensor: `server` answers HTTP, `encoding` makes its JSON, and static/ is the page."""
