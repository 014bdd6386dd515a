"""The order of a run on this machine: its rounds, and the trial of one case on one target."""
