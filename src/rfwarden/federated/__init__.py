"""Federated learning in which the coordinator trusts no sensor. It needs neither torch nor a network.

Start with `coordinator` and `participant`, the two sides of a run. An update meets three defences in turn: `admission`
checks who signed it and what it answers, `payload` checks its content, and `strategies` filters, clips and averages.

- `messages`, `payload`, `compression`, `transport`: what the sides exchange, and how.
- `admission`, `credentials`: who may take part.
- `strategies`, `robust`: aggregation, and the Byzantine-robust estimators that it uses.
- `statistics`, `finalisation`: the head, the gallery and the thresholds, from pooled class statistics.
- `settings`, `settings_validation`, `run_config`, `state`: what defines a run, and what resumes it.
- `attacks`: simulated Byzantine sensors. Nothing else in this package imports them.

"The LSNet paper" is Zhang et al., arXiv 2507.05111. "The FDL paper" is Abbas and Al-Rayif, IIETA 2025.
"""
