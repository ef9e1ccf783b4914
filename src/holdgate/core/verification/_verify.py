"""The one verifier: a whole program is checked, and normalised, before any of it runs."""

from collections.abc import Iterable, Mapping
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, Problem, ToolError, describe
from holdgate.core._json import EMPTY, freeze, parse_json
from holdgate.core._limits import DEFAULT_LIMITS, Limits, Scan, UnfitError
from holdgate.core._program import Program
from holdgate.core._text import nearest_cost, quote, suggest, visible
from holdgate.core.contracts._capability import Capability
from holdgate.core.contracts._schema import Schema, json_type
from holdgate.core.contracts._secrets import find_secrets, scrubbed, secret_texts
from holdgate.core.tools._catalog import Catalog, Entry, catalog_of
from holdgate.core.tools._tool import Tool, asked_schema
from holdgate.core.verification._faults import schema_faults
from holdgate.core.verification._normalise import normalise
from holdgate.core.verification._verifiers import report_failure

Verified = tuple[Entry, ToolCall, Any]
"""A tool, the normalised call, and what the tool's own check made of it."""

# The cure for an unknown tool may list the others, which is not worth saying more often than this.
_MOST_SUGGESTIONS = 20


def verify_call(caps: Iterable[Capability | Tool], call: ToolCall, *, limits: Limits = DEFAULT_LIMITS) -> ToolCall:
    """Return the call with its arguments normalised, or raise `InvalidProgram`."""
    return verify_program(catalog_of(caps), Program([call]), limits)[0][1]


def verify_program(catalog: Catalog, program: Program, limits: Limits) -> list[Verified]:
    """Verify every call, or raise `InvalidProgram` with every fault that the budget of effort finds."""
    calls = program.calls
    if len(calls) > limits.calls:
        fault = f"the program is past the limit of {limits.calls:,} calls; send fewer at a time"
        raise InvalidProgram([Problem(fault)])
    problems = [*program.faults]
    unreadable = {problem.position for problem in problems} if problems else ()
    verified, scan = [], Scan(limits)
    ids: dict[str, int] = {}
    for position, call in enumerate(calls):
        entry = catalog.find(call.name)
        faults = [] if call.id is None else _id_faults(call.id, position, ids)
        if entry is not None and scan.effort < 0:  # Only faults spend effort, so the program is already refused.
            note = "the later calls were not checked, since there are so many faults"
            problems.append(Problem(note, problems[-1].position))
            break
        if entry is not None:
            try:
                call, checked = verify(entry.tool, call, scan)
                verified.append((entry, call, checked))
            except InvalidProgram as error:
                faults += error.problems
            for fault in faults:
                problems.append(Problem(f"{entry.tool.name}: {fault}", position))
        elif position not in unreadable:
            unknown = _unknown_tool(call.name, catalog, scan, len(problems))
            problems += [Problem(fault, position) for fault in (unknown, *faults)]
        if scan.size > limits.bytes:
            break
    if problems:
        raise InvalidProgram(sorted(problems, key=lambda p: -1 if p.position is None else p.position))
    return verified


def _unknown_tool(given: object, catalog: Catalog, scan: Scan, earlier: int) -> str:
    name = given if isinstance(given, str) else f"<{type(given).__name__}>"
    affordable = earlier < _MOST_SUGGESTIONS and scan.afford(nearest_cost(catalog.exact))
    return f"unknown tool {quote(name)}; {suggest(name, catalog.exact) if affordable else 'use a declared one'}"


def verify(tool: Tool, call: ToolCall, scan: Scan, schema: Schema | None = None) -> tuple[ToolCall, Any]:
    """Verify one call of a known tool. Returns it normalised, with what the tool's own check returned."""
    schema, given = schema or asked_schema(tool), call.args
    args = conform(schema, given, scan)
    if args is not given or call.name != tool.name:
        call = ToolCall(tool.name, args, call.id)
    if tool.check is None:
        return call, None
    try:
        return call, tool.check(call)
    except InvalidProgram as error:
        faults: Iterable[str] = error.problems
    except (ValueError, ToolError) as error:
        faults = [str(error) if type(error) is ValueError else describe(error)]
    except Exception:
        raise _invalid(report_failure("the tool's check")) from None
    secrets = secret_texts(args, find_secrets(schema, args))
    raise _invalid(*(visible(scrubbed(str(fault), secrets)) for fault in faults))


def conform(schema: Schema, args: Any, scan: Scan) -> Mapping[str, Any]:
    """The arguments as the schema wants them: the very same object, if they need no mending."""
    start = scan.size
    try:
        if not isinstance(args, dict):
            args = _decode(args, scan)
        scan.add(args)
        if scan.whole_floats or not schema.accepts(args):
            mended, steps = normalise(schema, args, scan, scan.size - start)
            scan.size = start
            scan.add(mended)  # Text that became an object may be nested past the limit.
            scan.whole_floats = False
            if not schema.accepts(mended):
                faults = schema_faults(schema, mended, scan, scan.size - start)
                scan.afford(steps)
                raise _invalid(*faults)
            args = freeze(mended)
    except InvalidProgram:
        raise
    except UnfitError as error:
        raise _invalid(str(error)) from None
    except Exception as error:  # Doubt about validity refuses.
        raise _invalid(f"the arguments could not be verified: {visible(describe(error))}") from None
    conforming: Mapping[str, Any] = args
    return conforming


def _decode(args: Any, scan: Scan) -> dict[str, Any]:
    """Parse arguments that came as text.

    Providers send arguments as JSON text, and models sometimes encode that once more.
    """
    for _ in range(2):
        if isinstance(args, str):
            if len(args) > 8 * scan.limits.bytes:
                raise scan.too_large()
            try:
                args = parse_json(args, strict=False) if args.strip() else EMPTY
            except ValueError as error:
                raise UnfitError(f"the arguments are not valid JSON: {error}; send one whole object") from None
    if not isinstance(args, dict):
        kind = json_type(args) if args is None or isinstance(args, list | str | int | float) else type(args).__name__
        raise UnfitError(f"the arguments must be a JSON object, not a value of type {kind}; name each argument")
    return args


def _id_faults(call_id: object, position: int, seen: dict[str, int]) -> list[str]:
    if not isinstance(call_id, str) or len(call_id) > 4096:
        return ["the call's id is not a string of at most 4,096 characters; mend it or leave it out"]
    if call_id and seen.setdefault(call_id, position) != position:
        return [f"duplicate call id {quote(call_id)}, also on call {seen[call_id] + 1}; give each call its own"]
    return []


def _invalid(*faults: str) -> InvalidProgram:
    return InvalidProgram(map(Problem, faults))
