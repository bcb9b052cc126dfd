"""Small policy graphs that are built by hand, and comparable summaries of graphs."""

import policygraph as pg


def add_path(graph, states, rewards, *, action="go", successor=None):
    """Extend backward along `states`, and return the keys in path order.

    The last step continues with `successor`, or else terminates unless the graph is continuing.
    """
    keys = []
    for index in reversed(range(len(rewards))):
        terminated = successor is None and not graph.task.continuing
        outcome = pg.Outcome(states[index + 1], rewards[index], 1.0, terminated, successor)
        successor = graph.extend(states[index], action, [outcome])
        keys.insert(0, successor)
    return keys


def make_fork_graph(**options):
    """Return a graph in which `s` leads to `fork`, and from there to returns (4, 1) or (1, 4)."""
    graph = pg.PolicyGraph(objectives=["gold", "gems"], **options)
    (last,) = add_path(graph, ["join", "end"], [(1, 1)])
    for action, reward in [("high", (3, 0)), ("low", (0, 3))]:
        branch = graph.extend("fork", action, [pg.Outcome("join", reward, successor=last)])
        graph.extend("s", "go", [pg.Outcome("fork", (0, 0), successor=branch)])
    graph.set_start("s")
    return graph


def summarize_graph(graph):
    """Return the nodes and the edges with their attributes, as plain containers."""
    nodes = {state: dict(attributes) for state, attributes in graph.nodes(data=True)}
    edges = {edge[:3]: dict(edge[3]) for edge in graph.edges(keys=True, data=True)}
    return nodes, edges
