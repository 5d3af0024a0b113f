"""The experiments of Zhang et al. (arXiv 2507.05111)."""
