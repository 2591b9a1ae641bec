"""A pipeline as a graph: its nodes by name, as JSON, and as a drawing."""

from gpupipe.graph.dot import to_dot
from gpupipe.graph.names import GraphNode, bare_name, name_or_str, nodes
from gpupipe.graph.reading import from_json
from gpupipe.graph.writing import externals, to_json

__all__ = ["GraphNode", "bare_name", "externals", "from_json", "name_or_str", "nodes", "to_dot", "to_json"]
