"""This pass reorders operations so that a value's last use comes as early as it can.

Depth first, two sums over the same values are made one after the other, and every value waits in
memory for the second. Here the sums advance together, while each value is still in its register.
"""

from collections.abc import Callable, Iterable, Sequence

from sf_brax.kernel.graph import Node

_FIXED = frozenset({"loop", "out", "call", "result"})


def with_early_last_uses(
    order: Sequence[Node], inputs: Callable[[Node], Sequence[Node]], kept: Iterable[Node]
) -> list[Node]:
    """Move each operation up to where it is ready, if it then is the last to read some value.

    `order` has each node after its `inputs`. The `kept` values are read after all of them.
    """
    users: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for each in dict.fromkeys(inputs(node)):
            if each in users:
                users[each].append(node)
    kept = set(kept)
    # A product that only one sum reads stays beside it, as the two are one instruction.
    fused = {
        node
        for node, own in users.items()
        if node.op == "mul" and len(own) == 1 and own[0].op in ("add", "sub")
        if node not in kept and node.tile is None and own[0].tile is None
    }
    parts = {node: [x for x in dict.fromkeys(node.args) if x in fused] for node in order}
    reads: dict[Node, list[Node]] = {}
    readers: dict[Node, dict[Node, None]] = {node: {} for node in order}  # that are still to come
    for node in order:
        if node not in fused:
            used = [x for part in (node, *parts[node]) for x in inputs(part)]
            reads[node] = [x for x in dict.fromkeys(used) if x in users and x not in fused]
            for each in reads[node]:
                readers[each][node] = None
    awaited = {node: len(own) for node, own in reads.items()}

    def is_due(node: Node) -> bool:
        if awaited.get(node) != 0 or node.op in _FIXED or node.tile is not None:
            return False
        return any(len(readers[x]) == 1 and x not in kept for x in reads[node])

    result: list[Node] = []
    for first in order:
        stack = [first]
        while stack:
            if awaited.pop(node := stack.pop(), None) is None:
                continue
            result += [*parts[node], node]
            near = list(readers[node])
            for reader in near:
                awaited[reader] -= 1
            for each in reads[node]:
                del readers[each][node]
                if len(readers[each]) == 1:
                    near += readers[each]
            if node.tile is None:
                stack += filter(is_due, reversed(near))
    return result
