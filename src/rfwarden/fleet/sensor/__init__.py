"""A sensor's side of a fleet.

`membership` has the owner's commands and the connection to the gateway, and `local_data` the recordings on offer.
`sensor` is the running process. It answers plans through `contributor`, the only module here that needs torch.
"""
