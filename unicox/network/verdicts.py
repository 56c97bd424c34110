"""The detector's verdicts on a model's operators, as `compile` would group them. Nothing is built or run."""

from typing import NamedTuple

import hwdesc
from unicox.network import lowering
from unicox.network.blocked import Blocked
from unicox.network.graph import Graph, Opaque
from unicox.network.grouping import Banded
from unicox.network.served import Served


class Judged(NamedTuple):
    """`reason` says why no instruction serves it. What no workload describes has no `verdicts`."""

    name: str
    verdicts: list[hwdesc.Verdict]
    reason: str | None


def judge_operators(graph: Graph, chip: hwdesc.Chip) -> list[Judged]:
    """One entry for each kernel, named after its main operator."""
    groups, reasons = lowering.plan(graph, chip)
    found = []
    for group in (one for own in groups for one in (own.kernels if isinstance(own, Banded) else [own])):
        if isinstance(group, Opaque):
            found.append(Judged(group.origins[0].name if group.origins else "copy", [], group.reason))
            continue
        main = next((node for node in group.nodes if node.product), group.nodes[0])
        verdicts = hwdesc.detect(group.workload, chip) if isinstance(group, Served | Blocked) else []
        usual = None if verdicts else "it is a Winograd transform around a product"
        name = main.origins[0].name if main.origins else "copy"
        found.append(Judged(name, verdicts, reasons.get(main.name, usual)))
    return found
