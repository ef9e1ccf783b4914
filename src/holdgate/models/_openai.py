"""What OpenAI's two formats share."""

from collections import Counter

from holdgate.models._reply import Json
from holdgate.models._strict import BOUNDS, FORMATS, Dialect, strict_schema

_DIALECT = Dialect(
    enforces=BOUNDS,
    formats=FORMATS,
    requires_all=True,
    recursion=True,
    per_tool={"properties": 5000, "values": 1000, "characters": 120_000},
    long_enum=(250, 15_000),
)


def function_of(tool: Json, strict: bool) -> Json:
    # The flag is always given, since the Responses API turns strict mode on where it is absent.
    rewritten = strict_schema(tool["parameters"], _DIALECT, Counter()) if strict else None
    return {**tool, "parameters": rewritten or tool["parameters"], "strict": rewritten is not None}
