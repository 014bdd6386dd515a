"""Runs on the machines of a Dask cluster.

The client has `connection`, `remote_call`, `members`, `assignment` and `dispatch`. A Dask worker has only `agent`,
which starts a process for each remote call; that has `runner` and `calls`.
"""
