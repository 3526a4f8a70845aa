"""A model that is one `If` on one of its inputs, as a merged decoder is, holds a whole model in each branch."""

from __future__ import annotations

from dataclasses import replace

import onnx
from onnx import helper

from bringup.core.graph import Node
from bringup.core.model import Model
from bringup.formats.onnx.reader import read_graph
from bringup.formats.onnx.writer import proto_of


def with_branch_inlined(model: Model, node: Node, condition: bool) -> Model:
    """The branch that is taken on that condition. The weights stay on disk."""
    inlined = onnx.ModelProto()
    branch = helper.get_node_attr_value(node.native, "then_branch" if condition else "else_branch")
    inlined.CopyFrom(proto_of(model))
    graph = inlined.graph
    del graph.node[:]
    graph.node.extend([*(other.native for other in model.graph.nodes if other is not node), *branch.node])
    graph.initializer.extend(branch.initializer)
    for inner, outer in zip(branch.output, node.outputs, strict=True):
        if inner.name != outer:
            graph.node.append(helper.make_node("Identity", [inner.name], [outer], outer))
    return replace(model, graph=read_graph(inlined, model.path), content=inlined.SerializeToString(), native=inlined)
