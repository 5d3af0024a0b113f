"""Benchmarks of the product. Each is a TOML file in `definitions/` that names a measure: a function of this package.

definition   the TOML format, and the context that a measure is given
runner       runs a definition, and writes its JSON, tables and plots
runs         a definition's runs and seeds, cached so that they resume
report       tables and plots, and the results page
sensing/     detection, recognition, alerts, speed and memory
lsnet/       the experiments of Zhang et al.
fdl/         the experiments of Abbas and Al-Rayif, and attacks on federated training
fleet        a fleet of real processes on loopback
"""
