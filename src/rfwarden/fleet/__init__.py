"""Federated learning across machines: the rounds of `rfwarden.federated`, between a server and its sensors.

`server` and `sensor` are the two sides, and `protocol` holds their signed messages. `flower` is the only module that
imports Flower, `processes` supervises each side's processes, and `loopback` runs a whole fleet on one machine.
"""
