"""Federated rounds: the coordinator and the participant."""
