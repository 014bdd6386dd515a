"""Runs on the machines of a Dask cluster.

The client has `connection`, `errand`, `members`, `shares` and `dispatch`. A Dask worker has only `agent`, which starts
a process for each errand; that has `runner` and `calls`.
"""
