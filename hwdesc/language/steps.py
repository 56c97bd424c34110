"""Checks the steps of an `emit` and the clauses around it: unrolls loops, and names each value of a local."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hwdesc.errors import Error
from hwdesc.language import limits, syntax
from hwdesc.language.report import Report, mistake
from hwdesc.language.scope import Scope
from hwdesc.language.values import Values, combined, type_of
from hwdesc.model import emit


class Clauses(NamedTuple):
    """The steps that see an instruction's operands."""

    config: tuple[emit.Call, ...] = ()
    steps: tuple[emit.Step, ...] | None = None
    wait: tuple[emit.Step, ...] = ()


def check_emit(
    node: syntax.Emit,
    configs: Sequence[syntax.Config],
    wait: syntax.Wait | None,
    written: str | None,
    values: Values,
    report: Report,
) -> Clauses:
    """`written` is the operand that `does` writes, if that is known."""
    failures = report.failures
    config = tuple(call for clause in configs for call in _check_config(clause, written, values, report))
    unrolling = _Unrolling(written, report)
    unrolling.run(node.steps, values)
    started = len(unrolling.steps)
    unrolling.run(wait.steps if wait else (), values._replace(given="pending"))
    if report.failures > failures:
        raise Error
    is_placed = written and (operand := values.operands[written]) and operand.memory  # see `link_bases`
    if written and not is_placed and not any(_may_write(one, written) for one in (*config, *unrolling.steps)):
        hint = f"assign to `{written}`, or pass `addr({written})` to a call"
        raise mistake(f"`emit` never writes `{written}`", node.location, hint)
    return Clauses(config, tuple(unrolling.steps[:started]), tuple(unrolling.steps[started:]))


def _check_config(
    node: syntax.Config, written: str | None, values: Values, report: Report
) -> list[emit.Call]:
    """Each call's arguments are compared with its last ones, so they are scalars."""
    unrolling = _Unrolling(written, report)
    unrolling.block(node.steps, values)
    calls = [step for step in unrolling.steps if isinstance(step, emit.Call)]
    if len(calls) < len(unrolling.steps):
        report.add(
            mistake("`config` holds only calls", node.location, "as in `config set_row(stride(source))`")
        )
    for call in calls:
        types = (getattr(argument, "type", None) for argument in call.arguments)
        if wide := next((type for type in types if type and type.lanes > 1), None):
            report.add(mistake(f"`config` takes scalars and addresses, not `{wide}`", call.location))
    return calls


def check_around(
    node: syntax.Instr, keyword: str, has_c: bool, scope: Scope, report: Report
) -> tuple[emit.Step, ...]:
    """The steps of an instruction's `enter` or `leave` clauses, in the order written. They see no operand."""
    clauses = (c for c in node.clauses if isinstance(c, syntax.Around) and c.keyword == keyword)
    unrolling = _Unrolling(None, report)
    hidden = frozenset(operand.name.text for operand in node.operands)
    for clause in clauses:
        unrolling.block(clause.steps, Values({}, {}, scope, has_c, hidden))
    return tuple(unrolling.steps)


def _may_write(step: emit.Step, operand: str) -> bool:
    if isinstance(step, emit.Assign) and isinstance(step.target, emit.Part):
        return True
    places = (node for node in emit.walk(step) if isinstance(node, emit.Address | emit.Slot))
    return any(place.operand == operand for place in places)


class _Unrolling:
    def __init__(self, written: str | None, report: Report) -> None:
        self.written = written
        self.report = report
        self.steps: list[emit.Step] = []
        self.names: set[str] = set()
        self.versions: Counter[str] = Counter()
        self.turns = 0

    def block(self, nodes: tuple[syntax.Step, ...], values: Values) -> None:
        outer = len(values.locals)
        self.run(nodes, values)
        while len(values.locals) > outer:
            values.locals.popitem()

    def run(self, nodes: tuple[syntax.Step, ...], values: Values) -> None:
        """As `block`, but its `let`s stay."""
        for node in nodes:
            with self.report.recovering():
                self.step(node, values)

    def step(self, node: syntax.Step, values: Values) -> None:
        match node:
            case syntax.Let():
                self.let(node, values)
            case syntax.Loop():
                self.loop(node, values)
            case syntax.Statement():
                self.assignment(node, values)
            case syntax.Call() if values.is_external(node):
                self.steps.append(values.call(node, None))
            case _:
                hint = "a step is an assignment, a call, `let` or `for`"
                raise mistake("nothing uses this value", node.location, hint)

    def let(self, node: syntax.Let, values: Values) -> None:
        _require_new(node.name, values)
        try:
            value = (
                values.typed(node.value, values.vector(node.type)) if node.type else values.value(node.value)
            )
        except Error:
            values.locals[node.name.text] = None
            raise
        self.bind(node.name.text, value, values)

    def bind(self, name: str, value: emit.Value, values: Values) -> None:
        unique = name
        while unique in self.names or unique in values.operands:
            self.versions[name] += 1
            unique = f"{name}_{self.versions[name]}"
        self.names.add(unique)
        values.locals[name] = local = emit.Local(unique, type_of(value))
        self.steps.append(emit.Assign(local, value))

    def loop(self, node: syntax.Loop, values: Values) -> None:
        _require_new(node.variable, values)
        start, stop = values.scope.integer(node.start), values.scope.integer(node.stop)
        if stop < start:
            raise mistake(f"the range {start}..{stop} runs backwards", node.start.location)
        self.turns += stop - start
        if self.turns > limits.TURNS:
            message = f"the loops of this `emit` run more than {limits.TURNS:,} iterations"
            raise mistake(message, node.variable.location)
        self.report.expand((stop - start) * node.characters, node.variable.location)
        failures = self.report.failures
        for index in range(start, stop):
            self.block(node.body, values._replace(scope=values.scope.binding({node.variable.text: index})))
            if self.report.failures > failures:
                break

    def assignment(self, node: syntax.Statement, values: Values) -> None:
        name = node.target.text if isinstance(node.target, syntax.Name) else ""
        old = values.value(node.target) if name in values.locals else values.part(node.target)
        if isinstance(old, emit.Part) and self.written not in (None, old.operand):
            hint = f"`does` writes `{self.written}`"
            raise mistake(f"`{old.operand}` is an input, and can't be written", node.target.location, hint)
        value = values.typed(node.value, type_of(old))
        if node.combiner != "=":
            value = combined(node.combiner.removesuffix("="), [old, value], node.location)
        if isinstance(old, emit.Part):
            self.steps.append(emit.Assign(old, value))
        else:
            self.bind(name, value, values)


def _require_new(name: syntax.Name, values: Values) -> None:
    taken = (values.operands, values.locals, values.scope.values)
    if any(name.text in names for names in taken) or values.scope.is_reserved(name.text):
        raise values.scope.refuse_name(name, values.operands)
