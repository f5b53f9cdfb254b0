"""The finished graph as ONNX's own structures, without the nodes that no result needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from rushlight import _native
from rushlight._onnx.graph import Body, Graph, Node, tensor_type
from rushlight._onnx.values import TensorList, Value


def _info(name: str, value: Value | TensorList, labels: dict[str, str] | None = None) -> onnx.ValueInfoProto:
    def spelled(axis: int, size: Any) -> int | str | None:
        if isinstance(size, int):
            return size
        return None if labels is None else labels.get(getattr(size, "name", ""), f"{name}_{axis}")

    kind = tensor_type(value.dtype, [spelled(axis, size) for axis, size in enumerate(value.dims)])
    return helper.make_value_info(
        name, helper.make_sequence_type_proto(kind) if isinstance(value, TensorList) else kind
    )


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.warnings: dict[str, None] = {}
        self._graph = graph
        self._needed: set[str] = set()

    def model(
        self, inputs: Sequence[Value], outputs: dict[str, Value | TensorList], labels: dict[str, str]
    ) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self._graph.opset)]
        model = helper.make_model(
            self._body(Body(self._graph.root.nodes, inputs, list(outputs.values())), list(outputs), labels),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="rushlight",
            producer_version=_native.version,
        )
        for value in self._graph.constants.values():
            if value.name in self._needed:
                model.graph.initializer.add().CopyFrom(numpy_helper.from_array(value.constant, value.name))
        return model

    def _body(self, body: Body, names: list[str], labels: dict[str, str] | None = None) -> onnx.GraphProto:
        # A graph's result has to come from a node of its own.
        copies = [Node("Identity", [value.name], [name]) for value, name in zip(body.outputs, names, strict=True)]
        self._needed.update(names)
        nodes = [self._node(node) for node in reversed(body.nodes + copies) if self._needed.intersection(node.outputs)]
        inputs = [_info(value.name, value, labels) for value in body.inputs]
        outputs = [_info(name, value, labels) for value, name in zip(body.outputs, names, strict=True)]
        return helper.make_graph(nodes[::-1], "main" if labels is not None else names[0], inputs, outputs)

    def _node(self, node: Node) -> onnx.NodeProto:
        self._needed.update(node.inputs)
        if node.warning:
            self.warnings[node.warning] = None
        attributes = dict(node.attributes)
        for key, body in node.attributes.items():
            if isinstance(body, Body):
                attributes[key] = self._body(body, [f"{node.outputs[0]}/{key}_{i}" for i in range(len(body.outputs))])
        return helper.make_node(node.op, node.inputs, node.outputs, node.name or node.outputs[0], **attributes)
