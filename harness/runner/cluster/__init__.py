"""Runs sessions on the workers of a Dask cluster.

Work is sent as direct calls and never as Dask tasks, which a scheduler may steal or compute again.
"""
