"""Worker processes, time-outs, rounds and resuming."""
