"""What nearly every layer uses.

`errors`, `arrays` (types), `text` (units and addresses), `atomic` (files), `labels`, `progress`, and LSNet's
`architecture`.
"""
