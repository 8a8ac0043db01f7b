"""Runs sessions on the workers of a Dask cluster.

Dask cancels a retiring worker's tasks and computes them again elsewhere, which would buy a session twice. So
a session is a direct call to one worker, and a task that is free to repeat shows it to the scheduler.
"""
