"""What has no batched form runs for each sample, and costs only its own time.

The interpreter first tries an expression or a statement on whole batches. If that fails, it comes
here: the piece is cut out as a fragment, and the graph goes on from its results.
"""

import ast
import operator
import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

from croupier._graph.examples import ARRAY_TYPES, example_like, size_of
from croupier._graph.front.fragments import Fragment
from croupier._graph.front.frames import Frame, containers_in, identities_in, namespaces_of
from croupier._graph.lower.rehearsal import rehearse, seconds_for_each
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import draws, images, items, text
from croupier._graph.ops.each import call_for_each, is_call, is_plain
from croupier._graph.probes import Guard
from croupier._graph.symbols import (
    Array,
    Item,
    Memory,
    Method,
    Picture,
    Shared,
    UnprovenError,
    example_of,
    is_per_sample,
    value_of,
)
from croupier._graph.trace import Trace
from croupier._images.pixels import is_pillow, kind_of
from croupier._inspect.samples import is_builtin_container, leaves_of, parts_of

# Past this many, as in an unrolled loop, one larger fragment is faster.
_MOST_FRAGMENTS = 24
# In elements. A worker process has one thread.
_SPLIT_BETWEEN_THREADS = 2**15
# Work is worth a place in the cache if one sample's takes this long, and a nanosecond a byte.
_SECONDS_TO_KEEP = 30e-6
_SCALARS = (int, float, str, bytes, np.generic, PurePath, type(None))


class DependentDrawError(UnprovenError):
    """A draw needs an earlier one of its sample, so the two have to be in one fragment."""


def run_for_each(trace: Trace, fragment: Fragment, frames: list[Frame]) -> dict[str, Any]:
    """Adds the fragment to the graph, and returns the symbols of its outputs."""
    if sum(map(is_call, trace.nodes)) >= _MOST_FRAGMENTS:
        raise UnprovenError("it has too many steps with no batched form")
    edited = [fragment.arguments[at] for at in fragment.edited]
    namespaces = namespaces_of(frames)
    # Arrays and items notice that they are out of date. Any other value could be waiting in a
    # container, in an expression around this code, or in a caller's.
    if unwatched := [symbol for symbol in edited if type(symbol) not in (Array, Item)]:
        containers = containers_in(value for names in namespaces for value in names.values())
        held = [part for container in containers for part in parts_of(container)]
        held += [value for frame in frames[:-1] for value in frame.variables.values()]
        if "" in fragment.outputs or any(value is each for value in held for each in unwatched):
            raise UnprovenError("it changes a value that another one holds")
    _refuse_second_ways_in(fragment)
    register = _add_call(trace, fragment)
    given = list(map(example_of, leaves_of(fragment.arguments, is_builtin_container)))
    may_recur = _may_recur(trace, fragment, register)
    if fragment.reads and may_recur:
        trace.note_costly(register, is_worth_keeping=fragment.decodes)
    if fragment.mode.draws and trace.after_draws(fragment.mode) & set(trace.nodes[-1].inputs):
        raise DependentDrawError("a draw depends on an earlier one of its sample", None)
    results = _results_of(trace, register, [*fragment.outputs.values(), *[True] * len(edited)])
    trace.sizes[register] = size = sum(trace.sizes[each.register] for each in results)
    may_be_kept = trace.context.caches and may_recur and not fragment.decodes
    if may_be_kept and seconds_for_each(trace, register) > _SECONDS_TO_KEEP + size * 1e-9:
        trace.note_costly(register)
    _note_long_sums(trace, [*given, *(each.example for each in results)])
    others = [each for at, each in enumerate(fragment.arguments) if at not in fragment.edited]
    _note_aliases(trace, results, others)
    for old, new in zip(edited, results[len(fragment.outputs) :], strict=True):
        if type(old) in (Array, Item):
            trace.note_edit(old.memory)
        elif type(old) is Shared:
            trace.note_edit(old)
        else:
            # No name holds it any more, but a check for aliases has to see a change.
            old.append(None) if type(old) is list else old.setdefault(object())
        for names in namespaces:
            names.update({name: new for name, value in names.items() if value is old})
    return dict(zip(fragment.outputs, results, strict=False))


def _refuse_second_ways_in(fragment: Fragment) -> None:
    """A fragment edits a copy, so no view or holder among its arguments would show the change."""
    for at in fragment.edited:
        if (memory := _memory_of(fragment.arguments[at])) is not None:
            others = [each for place, each in enumerate(fragment.arguments) if place != at]
            if memory in map(_memory_of, leaves_of(others, is_builtin_container)):
                raise UnprovenError("it changes a value that another one holds")


def _memory_of(symbol: Any) -> Memory | None:
    if type(symbol) is Picture:
        return _memory_of(symbol.source)
    if type(symbol) is Array and isinstance(symbol.example, _SCALARS):
        return None
    return symbol.memory if type(symbol) in (Array, Item) else None


def _add_call(trace: Trace, fragment: Fragment) -> Register:
    edited = set(fragment.edited)
    return call_for_each(trace, fragment.function, fragment.arguments, edited, fragment.mode)


def _results_of(trace: Trace, register: Register, are_new: list[bool]) -> list[Item]:
    examples, results = rehearse(trace, register), []
    for at, is_new in enumerate(are_new):
        own, column = examples, register
        if len(are_new) > 1:
            own, column = items.column_of(examples, at), trace.map(items.column_of, register, at)
        if not all(map(is_plain, own)):
            raise UnprovenError(f"it makes a {type(own[0]).__name__}, which is not plain data")
        # A chain holds one sample's temporaries at a time.
        if is_new and type(own[0]) in ARRAY_TYPES and register not in trace.after(trace.costly):
            trace.array_bytes.append(own[0].nbytes)
        trace.sizes[column] = _bytes_of(own[0])
        results.append(Item.of(own, column, memory=Memory(is_fresh=is_new)))
    return results


def _may_recur(trace: Trace, fragment: Fragment, register: Register) -> bool:
    """Whether later passes repeat the work: a file chosen at random recurs, a random crop not."""
    if register not in trace.after_draws():
        return True
    varying = filter(is_per_sample, leaves_of(fragment.arguments, is_builtin_container))
    are_names = (
        type(each) is Item and isinstance(each.example, str | PurePath) for each in varying
    )
    return fragment.reads and not fragment.mode.draws and all(are_names)


def _note_long_sums(trace: Trace, values: list[Any]) -> None:
    is_long = any(
        type(each) in ARRAY_TYPES and size_of(each) >= _SPLIT_BETWEEN_THREADS for each in values
    )
    modules = (getattr(each, "__module__", None) or "" for each in values)
    trace.depends_on_threads |= is_long and any(each.startswith("torch") for each in modules)


def _bytes_of(value: Any) -> int:
    if is_pillow(value):
        return int(value.width * value.height * len(value.getbands()))
    if not isinstance(value, (*_SCALARS, *ARRAY_TYPES)) and not is_builtin_container(value):
        return sys.maxsize  # It is an open file, and any part of that is smaller.
    return sum(getattr(each, "nbytes", 8) for each in leaves_of(value, is_builtin_container))


def _note_aliases(trace: Trace, results: list[Item], arguments: list[Any]) -> None:
    """A result may hold an argument, or another result. Then neither may be changed afterwards."""
    seem_alone = all(_is_alone(result.example, result.memory.is_fresh) for result in results)
    if not seem_alone:
        for symbol in (*results, *_with_parts(arguments)):
            _give_up_freshness(symbol)
    columns = [(result.register, result.memory.is_fresh) for result in results]
    is_edited = _watch_for_edits(arguments)

    def check() -> None:
        if is_edited():
            if not seem_alone:
                raise UnprovenError("it changes a value that another one may hold")
            for register, is_new in columns:
                trace.map(_require_alone, register, is_new)

    trace.final_checks.append(check)


def forbid_edits(trace: Trace, symbols: list[Any]) -> None:
    """Ends the proof if later code changes any of these, which a result may hold or lie in."""
    is_edited = _watch_for_edits(symbols)

    def check() -> None:
        if is_edited():
            raise UnprovenError("it changes a value that another one may hold")

    trace.final_checks.append(check)


def _watch_for_edits(symbols: list[Any]) -> Callable[[], bool]:
    """Returns the function that says whether they, or their parts, have been changed since."""
    containers = containers_in(symbols)
    counted = (each for each in _with_parts(symbols) if type(each) in (Array, Item, Shared))
    counters = [getattr(each, "memory", each) for each in counted]

    def state() -> list[Any]:
        return [identities_in(containers), [each.edits for each in counters]]

    before = state()
    return lambda: state() != before


def _with_parts(symbols: list[Any]) -> list[Any]:
    return [*symbols, *(part for each in containers_in(symbols) for part in parts_of(each))]


def _is_alone(value: Any, is_new: bool) -> bool:
    """Whether it can share no memory with another value."""
    if isinstance(value, _SCALARS):
        return True
    return is_new and (
        not isinstance(value, list | tuple | dict | set)
        or all(isinstance(part, _SCALARS) for part in parts_of(value))
    )


def _require_alone(values: list[Any], is_new: bool) -> list[Any]:
    if not all(_is_alone(each, is_new) for each in values):
        raise GuardFailedError
    return values


def _give_up_freshness(symbol: Any) -> None:
    if type(symbol) in (Array, Item):
        symbol.memory.is_fresh = False
    elif type(symbol) is Shared:
        symbol.is_fresh = False


def drawn_at_once(
    trace: Trace, fragment: Fragment, call: ast.Call, known: dict[Any, Any]
) -> Array | None:
    """The result of a call that draws, if one draw can serve the whole batch."""
    nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
    if (draw := fragment.draws.get(call)) is None or len(fragment.draws) > 1:
        return None
    given = [
        known.get(node.value if isinstance(node, ast.Starred) else node, call) for node in nodes
    ]
    name, generator = draw
    if name == "rand_like" and type(given[0]) is Array and given[0].lengths is None:
        given[0] = None  # Only its shape counts, which the example of the result has too.
    if is_per_sample(given) or any(symbol is call for symbol in given):
        return None
    go_back = trace.checkpoint()
    example = rehearse(trace, _add_call(trace, fragment))[0]
    go_back()
    has_spread = any(isinstance(node, ast.Starred) for node in nodes)
    arguments, keywords = given[: len(call.args)], [keyword.arg for keyword in call.keywords]
    request = draws.request_for(name, arguments, keywords, has_spread, example, value_of(generator))
    if request is None:
        return None
    trace.constant(given)  # The request holds the size, so an edit of one has to be noticed.
    count = trace.batch_size()
    drawn = trace.step(
        draws.draw_each, request, generator, count, mode=fragment.mode, batched=draws.draw_batch
    )
    trace.array_bytes.append(getattr(example, "nbytes", 0))
    return Array.of(example_like(example), trace.step(draws.as_batch, drawn))


def tokenizer_for_each(
    trace: Trace,
    method: Method,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    frames: list[Frame],
) -> Any:
    template = trace.constant(options.get("chat_template"))
    is_chat = method.name == "apply_chat_template"
    if is_chat and not trace.ask(Guard.RECOMPUTED, text.is_template_pure, method.owner, template):
        raise UnprovenError("the chat template asks for the time, or draws")
    fragment = Fragment(text.pure_call, [*method, arguments, options], {"": True})
    result = run_for_each(trace, fragment, frames)[""]
    trace.note_slow("tokenising")
    if type(result.example) is dict:
        trace.encodings.append((result := items.fields_of(trace, result), None))
    return result


def transform_as_fragment(trace: Trace, transform: Shared, image: Any) -> Fragment | None:
    """A fragment for a transform that no kernel can do for the batch. None unless it is pure."""
    is_image = type(image) is Picture or (type(image) is Item and kind_of(image.example))
    if not is_image or (fused := images.as_pure_function(trace, transform)) is None:
        return None
    return Fragment(operator.call, [fused, image], {"": False})
