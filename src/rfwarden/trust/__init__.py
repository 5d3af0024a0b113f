"""Keys, signatures and admission. No I/O."""
