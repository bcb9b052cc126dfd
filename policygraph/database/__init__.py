"""A directory of saved runs that Cypher can query together."""

from policygraph.database.graph_database import GraphDatabase

__all__ = ["GraphDatabase"]
