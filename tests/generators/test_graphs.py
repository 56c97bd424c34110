"""Random ONNX graphs give ONNX Runtime's results. `graphs.py` runs more of them."""

import numpy as np
import onnx
import pytest
from generators import driver, graphs
from generators.onnx_graphs.draft import RECIPES, Tensor

from unicox.network.readers.onnx import operators

SHARES = 4


@pytest.mark.parametrize("share", range(SHARES))
def test_a_graph_of_each_operator_is_right(share):
    seeds = range(share, len(RECIPES), SHARES)
    failures = driver.failures(graphs.check, graphs.describe, seeds)
    assert not failures, "\n\n".join(failures)


def test_each_supported_operator_has_a_recipe():
    nodes = [onnx.NodeProto(op_type=schema.name) for schema in onnx.defs.get_all_schemas()]
    nodes += [onnx.NodeProto(op_type=name) for name in operators.OWN]
    contributed = (*(name.rpartition(".")[2] for name in operators.OWN), *operators._CONTRIBUTED_TO_TVM)
    nodes += [onnx.NodeProto(op_type=name, domain="com.microsoft") for name in contributed]
    supported = {operators.format_kind(node) for node in nodes if operators.is_supported(node)}
    assert len(supported) > 150
    assert supported - set(RECIPES) == set()


def test_the_long_mode_reaches_each_version_of_each_operator():
    forms = {graphs.choose_form(seed) for seed in range(10000)}
    for kind in RECIPES:
        for opsets in graphs.list_opsets(kind):
            assert any((kind, opset) in forms for opset in opsets), (kind, opsets)


@pytest.mark.parametrize(
    ("result", "right", "bound"),
    [
        (np.float32([0]), np.float32([np.nan]), 1),
        (np.float32([3e38]), np.float32([np.inf]), 1),
        (np.float32([1.001]), np.float32([1]), 1e-4),
        (np.int64([2**62]), np.int64([2**62 + 1]), 0),
        (np.int32([1]), np.int64([1]), 0),
        (np.int32([1]), np.int32([[1]]), 0),
    ],
)
def test_a_wrong_result_is_noticed(result, right, bound):
    tensor = Tensor("y", right, np.full(right.shape, bound))
    graphs.compare(right, tensor)
    with pytest.raises(AssertionError, match="not"):
        graphs.compare(result, tensor)
