"""The operator's side of a fleet.

`service` starts three processes: `gateway` faces the network, `superlink` queues plans and updates, and `coordinator`
runs the rounds. They share the SQLite database of `state`, in which `registry` keeps the sensors, `approvals` what each
may teach, `runs` the training runs, and `releases` the models.
"""
