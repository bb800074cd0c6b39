"""Reads a function's statements in one pass: assignments vanish, and branches and loops become joins of values."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from search.ir import calls
from search.ir.calls import Argument
from search.ir.expressions import Expressions, Frame
from search.ir.function import Branch, Carried, Edge, Loop, Name, Region
from search.ir.helpers import can_write_out
from search.ir.value import Value, closure
from search.ir.variables import Definition, Variables
from search.source.scopes import Binding, default_of, parameters

_RANGES = {"builtins.range": "range", "triton.language.range": "range", "triton.language.static_range": "static_range"}
DEEPEST = 6
# Helpers that each call the next twice would double the graph with every one.
_MOST_POINTS = 200_000
_Held = Mapping[Binding, Definition | None]


class Reader(Expressions):
    def run(self, given: Sequence[Value] = ()) -> Value:
        """Returns what the function does. Its first parameters may be `given`."""
        node = self.function.node
        for at, parameter in enumerate(() if isinstance(node, ast.Module | ast.ClassDef) else parameters(node)):
            own = self.table.make("parameter", data=Name(parameter.arg, parameter, self._is_constexpr(parameter)))
            self.function.parameters[parameter.arg] = value = given[at] if at < len(given) else own
            self._define(parameter, value)
        if isinstance(node, ast.Lambda):
            self.function.roots.append(result := self.read(node.body))
            return result
        self._block(node.body)
        return self._returned(self.frame)

    def helper(self, call: ast.Call, helper: ast.FunctionDef, arguments: list[Argument]) -> Value | None:
        callers = [frame.node for frame in closure([self.frame], lambda frame: filter(None, [frame.caller]))]
        names = [at.arg for at in parameters(helper)]
        given = dict(zip(names, (at for at in arguments if not at.keyword), strict=False))
        given |= {at.keyword: at for at in arguments if at.keyword}
        for parameter in parameters(helper):
            if parameter.arg not in given and (default := default_of(helper, parameter)):
                given[parameter.arg] = Argument(self._unrecorded(default), default)
        is_bound = given.keys() == set(names) and not (helper.args.vararg or helper.args.kwarg)
        if not is_bound or helper in callers or len(callers) > DEEPEST or len(self.function.trace) > _MOST_POINTS:
            return None
        is_plain = self.frame.can_write_out and can_write_out(self.program, self.function.node, call, helper)
        self.frame = frame = Frame(helper, Variables(), self.frame, is_plain, self.region)
        for parameter in parameters(helper):
            value, node = given[parameter.arg].value, given[parameter.arg].node
            if value.op == "constant" and value.integer and node:
                value = self.table.make("named", value, data=Name("", node, True))
            self._define(parameter, value)
        self._block(helper.body)
        result = self._returned(frame)
        self.frame = frame.caller or frame
        return result

    def assign(self, target: ast.expr, value: Value, source: ast.expr | None = None) -> None:
        if isinstance(target, ast.Name):
            self._define(target, self._as_held(target, value, source))
        elif isinstance(target, ast.Tuple | ast.List) and not any(isinstance(at, ast.Starred) for at in target.elts):
            sources = getattr(source, "elts", ())
            for at, part in enumerate(target.elts):
                own = calls.item(value, self.table.constant(at))
                own = own if value.op == "tuple" else self.computed(own)
                self.assign(part, own, sources[at] if len(sources) == len(target.elts) else None)
        else:
            self.function.roots.append(unknown := self.computed(self.table.new("python", value, *self._parts(target))))
            for node in self._targets([target]):
                self._define(node, self.table.new("python", unknown))

    def _as_held(self, target: ast.Name, value: Value, source: ast.expr | None) -> Value:
        """A constant keeps its name, since it may be a knob. A kernel's plain assignment also makes a tensor of it."""
        if not self.in_kernel:
            reads = self.program.binding[target].reads if value.op == "tuple" and target in self.program.binding else ()
            if isinstance(source, ast.List) and any(type(self.program.parent[at]) is not ast.Starred for at in reads):
                is_kept = any(isinstance(self.program.parent[at], ast.Attribute | ast.Call) for at in reads)
                is_set = any(isinstance(getattr(self.program.parent[at], "ctx", None), ast.Store) for at in reads)
                return self.computed(self.table.new("python", value)) if is_kept or is_set else value
            if value.op != "constant" or value.number is None:
                return value
        elif not value.is_static or value.plain.op in ("tuple", "import", "attribute", "function"):
            return value
        is_static = not self.in_kernel or self._is_constexpr(self.program.parent[target])
        return self.computed(self.table.make("named", value, data=Name(target.id, target, is_static)))

    def _is_constexpr(self, node: ast.AST) -> bool:
        hint = getattr(node, "annotation", None)
        return self.in_kernel and hint is not None and "constexpr" in (self.program.dotted(hint) or ast.unparse(hint))

    def _unrecorded(self, node: ast.expr) -> Value:
        own, self.frame = self.frame, Frame(node, Variables(), self.frame)
        value, self.frame = self.read(node), own
        return value

    def _define(self, node: ast.AST, value: Value) -> None:
        if binding := self.program.binding.get(node):
            self._hold(binding, Definition(binding, value, node))

    def _hold(self, binding: Binding, definition: Definition | None) -> None:
        self.frame.variables.set(binding, definition, self.tick())

    def _targets(self, nodes: Iterable[ast.AST]) -> list[ast.AST]:
        program = self.program
        found = (at for node in nodes for at in program.under(node) if at in program.binding)
        writes = (at for at in found if type(getattr(at, "ctx", None)) is not ast.Load)
        return [at for at in writes if program.binding[at].scope.node in (self.frame.node, program.tree)]

    def _written(self, nodes: Iterable[ast.AST]) -> _Held:
        """What the variables that are assigned in there hold now."""
        bindings = map(self.program.binding.__getitem__, self._targets(nodes))
        return {binding: self.frame.variables.current.get(binding) for binding in bindings}

    def _returned(self, frame: Frame) -> Value:
        def tests(region: Region | None) -> list[Value]:
            own = [at for at in (region.outwards() if region else ()) if isinstance(at, Branch)]
            return [at.test for at in own if not frame.region or frame.region in [*at.outwards()][1:]]

        *others, (_, result) = frame.returns or [(None, self.nothing)]
        for region, value in reversed(others):
            test = reduce(lambda a, b: a.then("both", b), tests(region) or [self.table.constant(True)])
            result = self._chosen(test, value, result)
        return result

    def _chosen(self, test: Value, first: Value, second: Value) -> Value:
        if first is second:
            return first
        if self.in_kernel and first.op == second.op == "tuple" and len(first.inputs) == len(second.inputs):
            pairs = zip(first.inputs, second.inputs, strict=True)
            return self.table.make("tuple", *(self._chosen(test, *pair) for pair in pairs))
        return self.computed(self.table.make("choice", test, first, second))

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        """Returns whether it never reaches its end."""
        function, outer, ends, exits = self.function, self.region, False, []
        for statement in statements:
            first = self.tick()
            left = self._statement(statement)
            if self.frame.caller is None:
                function.span[statement] = first, len(function.trace)
            if isinstance(left, Value):
                self.region = Branch(statement, self.region, left, is_exit=True)
                exits.append((self.region, len(function.trace)))
            ends |= left is True
        for branch, first in exits:
            branch.span = first, len(function.trace)
        self.region = outer
        return ends

    def _statement(self, node: ast.stmt) -> bool | Value | None:
        """True if the function ends there; if it may, then the test under which it goes on."""
        match node:
            case ast.Assign(targets, source):
                value = self.read(source)
                for target in targets:
                    self.assign(target, value, source)
            case ast.AnnAssign(target, _, source):
                if source:
                    self.assign(target, self.read(source), source)
            case ast.AugAssign(target, operator, source):
                value = self.computed(self.binary(operator, self.read(target), self.read(source)), node)
                if self.frame.caller is None:
                    self.function.value[node] = value
                if not self.in_kernel:
                    self.function.roots.append(value)
                self.assign(target, value)
            case ast.Expr(source):
                self.function.roots.append(self.read(source))
            case ast.Return(source):
                self.frame.returns.append((self.region, value := self.read(source) if source else self.nothing))
                if self.frame.caller is None and source:
                    self.function.roots.append(self.computed(self.table.new("return", value)))
                return True
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node, self.table.make("function", data=node))
            case ast.Import() | ast.ImportFrom():
                pass
            case _:
                return self._irregular(node)
        return None

    def _if(self, node: ast.If) -> bool | Value:
        test, before = self.read(node.test), self._written([*node.body, *node.orelse])
        arms: list[_Held] = []
        goes_on = {}
        for block, condition in ((node.body, test), (node.orelse, test.then("not"))):
            with self.inside(Branch(node, self.region, condition)):
                ends = self._block(block)
            arms.append({binding: self.frame.variables.current.get(binding) for binding in before})
            if not ends:
                goes_on[condition] = arms[-1]
            for binding, definition in before.items():
                self._hold(binding, definition)
        for binding in before:
            reaching = [definition for arm in goes_on.values() if (definition := arm[binding])]
            if len(reaching) == 2 and reaching[0] is not reaching[1]:
                value = self._chosen(test, reaching[0].value, reaching[1].value)
                if self.frame.caller is None and value.op == "choice":
                    ways = zip(reaching, ("body", "orelse"), strict=True)
                    self.function.edges[value] += [Edge(binding.name, at.value, node, block) for at, block in ways]
                self._hold(binding, Definition(binding, value, sources=reaching))
            elif len(reaching) < len(goes_on) and reaching:
                # Only one arm sets it, so it is not at hand for code that a move puts after the branch.
                value = self.computed(self.table.make("choice", test, reaching[0].value, reaching[0].value))
                self._hold(binding, Definition(binding, value, sources=reaching))
            elif reaching:
                self._hold(binding, reaching[0])
        return next(iter(goes_on)) if len(goes_on) == 1 else not goes_on

    def _loop(self, node: ast.For | ast.While) -> None:
        function, table, variables = self.function, self.table, self.frame.variables
        loop = self._header(node)
        function.roots += loop.bounds
        function.loops.append(loop)
        for outer in loop.around:
            outer.inner.append(loop)
        if self.frame.caller:
            function.hidden[loop] = self.frame.can_write_out
        loop.iteration, loop.counter = table.new("iteration", data=loop), table.new("counter", *loop.bounds, data=loop)
        before, made, logged = (
            self._written([*node.body, getattr(node, "target", node)]),
            len(table.values),
            len(variables.log),
        )
        heads: dict[Binding, Definition] = {}
        with self.inside(loop):
            self.tick(loop.counter)
            for binding, definition in before.items():
                if definition:
                    value = self.computed(table.new("carried", definition.value, data=loop))
                    self._hold(binding, heads.setdefault(binding, Definition(binding, value, sources=[definition])))
            if isinstance(node, ast.For):
                self.assign(node.target, loop.counter) if loop.kind == "for" else self._define(
                    node.target, loop.counter
                )
            else:
                function.roots.append(test := self.read(node.test))
                loop.test = test
            self._block(node.body)
            if not self.in_kernel and any(isinstance(at, ast.Break | ast.Continue) for at in self.program.under(node)):
                self._merge(before, logged)
        self._close(loop, before, heads, made)
        self._merge(self._written(node.orelse), len(variables.log), node.orelse)

    def _header(self, node: ast.For | ast.While) -> Loop:
        if isinstance(node, ast.While):
            return Loop(node, self.region, "while")
        call = node.iter
        callee = (
            self.read(call.func).plain if isinstance(call, ast.Call) and isinstance(node.target, ast.Name) else None
        )
        if not (isinstance(call, ast.Call) and callee and callee.op == "import" and callee.data in _RANGES):
            return Loop(node, self.region, "for", (self.read(call),))
        arguments = self.arguments(call)
        given, settings = [at.value for at in arguments if not at.keyword], {at.keyword: at.value for at in arguments}
        if not 1 <= len(given) <= 3 or "*" in settings:
            return Loop(node, self.region, "for", tuple(at.value for at in arguments))
        step = settings.pop("step", self.table.constant(1))
        bounds = (self.table.constant(0), given[0], step) if len(given) == 1 else (*given, step)[:3]
        return Loop(node, self.region, _RANGES[callee.data], bounds, {at: settings[at] for at in settings if at})

    def _close(self, loop: Loop, before: _Held, heads: Mapping[Binding, Definition], made: int) -> None:
        table, ends = self.table, {binding: self.frame.variables.current.get(binding) for binding in before}
        for binding, head in heads.items():
            if end := ends[binding]:
                head.sources.append(end)
                head.value.inputs += (end.value,)
        while any(_changes_on_a_second_look(head.value) for head in heads.values()):
            for value in table.values[made:]:
                table.infer(value)
        for binding, end in ends.items():
            last = heads.get(binding, end)
            if end and last:
                result = self.computed(
                    table.new("result", last.value, *(loop.bounds or [loop.test or end.value]), data=loop)
                )
                self._hold(binding, Definition(binding, result, sources=[last]))
                if binding not in heads:
                    loop.leaks[binding.name] = result
                    continue
                initial = last.value.inputs[0]
                loop.carried.append(Carried(binding.name, last.value, initial, end.value, result))
                if self.frame.caller is None:
                    ways = ((initial, ""), (end.value, "body"))
                    self.function.edges[last.value] += [Edge(binding.name, at, loop.node, block) for at, block in ways]

    def _irregular(self, node: ast.stmt) -> bool:
        """`with`, `try`, `match` and the rest. If a block may be cut short, any of its writes may be the last."""
        blocks, logged, before = list[list[ast.stmt]](), len(self.frame.variables.log), self._written([node])
        parts: list[ast.AST] = [node]
        for part in parts:
            for child in ast.iter_child_nodes(part):
                if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", ast.Load()), ast.Load):
                    self.function.roots.append(self.computed(self.table.new("python", self.read(child))))
                elif not isinstance(child, ast.stmt) and child in self.program.parent:
                    parts.append(child)
                    self._define(child, self.table.new("python"))
            blocks += filter(None, (getattr(part, name, None) for name in ("body", "orelse", "finalbody")))
        if isinstance(node, ast.With) or (isinstance(node, ast.Try) and not node.handlers):
            return bool(sum(map(self._block, blocks)))
        for block in blocks:
            self._merge(before, logged, block)
        return isinstance(node, ast.Raise)

    def _merge(self, before: _Held, logged: int, block: Sequence[ast.stmt] = ()) -> None:
        """Read the block. Afterwards each variable may hold whatever it has held since the log was that long."""
        with self.inside(Region(self.frame.node, self.region)):
            self._block(block)
        since: dict[Binding, list[Definition]] = defaultdict(list)
        for definition in self.frame.variables.log[logged:]:
            since[definition.binding].append(definition)
        for binding, first in before.items():
            if sources := [*filter(None, [first]), *since[binding]]:
                value = self.computed(self.table.new("merge", *(at.value for at in sources)))
                self._hold(binding, Definition(binding, value, sources=sources))


def _changes_on_a_second_look(carried: Value) -> bool:
    first = carried.shape, carried.dtype, carried.bases
    carried.table.infer(carried)
    return first != (carried.shape, carried.dtype, carried.bases)
