"""Inference on a subgraph of an ONNX model."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
import torch

ERROR_LOG_SEVERITY = 3


class OnnxSubgraph:
    """The nodes of `model` between the tensors `input_names` and `output_names`.

    A named tensor must be float32, unless it is an input of the whole model.

    Attributes:
        nbytes: The size of the subgraph with its weights, for the model cache's budget.
    """

    def __init__(
        self, model: onnx.ModelProto, input_names: Sequence[str], output_names: Sequence[str]
    ) -> None:
        self.input_names = input_names
        graph = _extract_subgraph(model.graph, input_names, output_names)
        self.nbytes = graph.ByteSize()
        submodel = onnx.helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Idle threads that spin would take the cores from PyTorch's threads.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = ERROR_LOG_SEVERITY
        self.session = onnxruntime.InferenceSession(
            submodel.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Map arrays in the order of `input_names` to arrays in the order of `output_names`."""
        return self.session.run(None, dict(zip(self.input_names, inputs, strict=True)))


def _extract_subgraph(
    graph: onnx.GraphProto, input_names: Sequence[str], output_names: Sequence[str]
) -> onnx.GraphProto:
    required_names = set(output_names)
    reversed_nodes = []
    for node in reversed(graph.node):
        if required_names.intersection(node.output).difference(input_names):
            reversed_nodes.append(node)
            required_names.update(node.input)
    declared_inputs = {value.name: value for value in graph.input}

    def get_value_info(name: str) -> onnx.ValueInfoProto:
        float_info = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        return declared_inputs.get(name, float_info)

    return onnx.helper.make_graph(
        reversed_nodes[::-1],
        "subgraph",
        [get_value_info(name) for name in input_names],
        [get_value_info(name) for name in output_names],
        [weight for weight in graph.initializer if weight.name in required_names],
    )
