"""A page that shows what a live sensor hears."""
