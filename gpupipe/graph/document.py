"""The JSON document of a graph: its header, checksum and limits, which writer and reader share."""

import json
from typing import Any

import xxhash

from gpupipe.graph.names import CONTROL, bare_name

FORMAT = "gpupipe.graph"
VERSION = 1
TAG = "$"

MAX_CHARACTERS = 16 << 20
MAX_NESTING = 100
MAX_CHAIN = 500
# A node that is read along several paths runs once for each, so a small document could describe 2**100 cursors.
MAX_RUNNING_NODES = 100_000


def dumps(body: dict[str, Any]) -> str:
    document = {"format": FORMAT, "version": VERSION, **body}
    _check_nesting(document)
    _check_extent(document["nodes"])
    text = json.dumps(document | {"checksum": checksum(document)}, indent=1, allow_nan=False)
    _check_size(text)
    return text


def loads(text: str | bytes) -> dict[str, Any]:
    _check_size(text)
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise ValueError(f"the graph is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("this is not a graph that gp.graph.to_json wrote")
    if document.get("version") != VERSION:
        raise ValueError(f"the graph has format version {document.get('version')!r:.20}; upgrade gpupipe to read it")
    _check_nesting(document)
    # Nodes are rebuilt without the checks of Dataset's methods, so an edit could go wrong without a sign.
    if document.pop("checksum", None) != checksum(document):
        raise ValueError("the graph was altered after to_json wrote it; change the pipeline and write it again")
    _check_extent(document["nodes"])
    return document


def checksum(document: dict[str, Any]) -> str:
    """The same however the text is indented or its keys are ordered."""
    return xxhash.xxh3_64_hexdigest(json.dumps(document, sort_keys=True).encode())


def _check_size(text: str | bytes) -> None:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"the graph is longer than the limit of {MAX_CHARACTERS} characters; "
            "give large values to to_json as externals"
        )


def _too_deep() -> ValueError:
    return ValueError(f"the graph's JSON is nested deeper than the limit of {MAX_NESTING} levels")


def _check_nesting(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        parts = (part for each in level for part in (each.values() if isinstance(each, dict) else each))
        level = [part for part in parts if isinstance(part, dict | list)]
    if level:
        raise _too_deep()


def _check_extent(nodes: list[dict[str, Any]]) -> None:
    if len(nodes) > MAX_RUNNING_NODES:
        raise ValueError(f"the graph has more than the limit of {MAX_RUNNING_NODES} nodes")
    chains: dict[str, int] = {}
    running: dict[str, int] = {}
    for node in nodes:
        name, references = node["name"], node["inputs"]
        if name in chains:
            raise ValueError(f"the graph has two nodes called {name!r}")
        if unknown := [each for each in references if bare_name(each) not in chains]:
            raise ValueError(f"node {name!r} reads {unknown[0]!r}, which does not come before it in the graph")
        chains[name] = 1 + max((chains[bare_name(each)] for each in references), default=0)
        running[name] = 1 + sum(running[bare_name(each)] for each in references if not each.startswith(CONTROL))
        if chains[name] > MAX_CHAIN:
            raise ValueError(f"the graph chains more than the limit of {MAX_CHAIN} operations")
        if running[name] > MAX_RUNNING_NODES:
            raise ValueError(f"the graph would run more than the limit of {MAX_RUNNING_NODES} nodes")
