"""Cypher queries over policy graphs.

A graph becomes a `GraphRecord`, records become Arrow tables, the tables are written as a dataset
of Parquet files, and a Ladybug worker process answers queries over that dataset.
"""
