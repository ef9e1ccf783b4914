"""Fuzz `parse_reply`: python fuzz/replies.py -max_total_time=180

An input is read as a reply's bytes, or as changes to a well-formed reply. No call is ever run.
"""

import copy
import json
import sys

import atheris

with atheris.instrument_imports(include=["holdgate"]):
    from holdgate import Arg, Capability, InvalidProgram, Outcome, Result, Status, Tier, gate_program
    from holdgate.core._result import refuse_invalid
    from holdgate.models import format_results, next_messages, parse_reply

TOOLS = [Capability("desk.note", "Add a note.", tier=Tier.REVERSIBLE, args=[Arg("text", "string"), Arg("n", "int")])]
ARGS = {"text": "hi", "n": 1}
FUNCTION = {"name": "desk.note", "arguments": json.dumps(ARGS)}
MESSAGE = {"role": "assistant", "content": "Hm.", "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]}
ITEMS = [{"type": "message", "content": [{"text": "Hm."}]}, {"type": "function_call", "call_id": "a", **FUNCTION}]
BLOCKS = [{"type": "text", "text": "Hm."}, {"type": "tool_use", "id": "a", "name": "desk.note", "input": ARGS}]
PARTS = [{"text": "Hm."}, {"functionCall": {"name": "desk.note", "args": ARGS}}]
REPLIES = [
    {"choices": [{"finish_reason": "tool_calls", "message": MESSAGE}]},
    {"object": "response", "status": "completed", "output": ITEMS},
    {"stop_reason": "tool_use", "content": BLOCKS},
    {"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": PARTS}}]},
]
WORDS = """
    type name id call_id arguments args input function function_call tool_calls content role message text parts error
    namespace toolset_name status execution server custom custom_tool_call shell_call mcp_approval_request tool_use
    function_call_output server_tool_use pause_turn length incomplete_details reason promptFeedback blockReason
    functionCall willContinue thought finish_reason stop_reason finishReason output choices candidates
""".split()
VALUES = [None, True, 0, 1.5, float("nan"), 10**400, "", "\ud800", "{", '"{}"', b"\xff", [], {}, [[]], [{}], *WORDS]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def changed_reply(source):
    reply = json.loads(json.dumps(source.PickValueInList(REPLIES)))
    for _ in range(source.ConsumeIntInRange(0, 8)):
        places = list(containers(reply))
        place, how = source.PickValueInList(places), source.ConsumeIntInRange(0, 3)
        choices = list(containers(REPLIES)) if how == 0 else [source.ConsumeUnicode(12)] if how == 1 else VALUES
        value = copy.deepcopy(source.PickValueInList(choices))
        if isinstance(place, list):
            place.append(value)
        elif how == 3 and place:
            del place[source.PickValueInList(list(place))]
        else:
            place[source.PickValueInList([*place, *place, *WORDS])] = value
    return reply


def check(data):
    source = atheris.FuzzedDataProvider(data)
    program = parse_reply(data if data[:1] == b"{" else changed_reply(source), TOOLS)
    # `parse_reply` has a last resort for whatever it did not foresee. Only text that is no JSON may need it.
    assert data[:1] == b"{" or not any("cannot be read" in fault for fault in program.faults), program.faults
    try:
        gate_program(TOOLS, program)
        assert not program.faults
        outcome = Outcome("run", [Result(call, Status.HELD) for call in program], program)
    except InvalidProgram as error:
        outcome = Outcome("run", refuse_invalid(program, error.problems), program, error.problems)
    if program.provider is not None:
        assert len(format_results(outcome)) == (len(program) or bool(program.faults))
        json.dumps(next_messages(outcome), ensure_ascii=False, allow_nan=False).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
