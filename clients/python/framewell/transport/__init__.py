"""Connections, retries, threads and tuning: how a request reaches the service or the store.

Internal: programs import the public names from `framewell`.
"""
