"""What nearly every layer uses.

`errors`, `arrays` (types), `text` (units, addresses and TOML), `atomic` (files), `labels`, `progress`, and LSNet's
`architecture`.
"""
