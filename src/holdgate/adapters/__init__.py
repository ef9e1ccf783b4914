"""Put an agent of another framework behind the gate: see `pydantic_ai`, `openai_agents` and `langchain` in here."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.adapters._tools import Mark as Mark
else:
    __getattr__, __dir__ = exports(__name__)
