"""The AskUserQuestion tool: a held call, whose approver's answer is its result."""

from collections.abc import Mapping
from typing import Any

from holdgate.builtin._declaring import filled, flag, object_of, several, text, tool
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._tiers import Tier

_OPTION = {
    "anyOf": [{"type": "string"}, object_of({"label": filled("The choice."), "description?": text("Its upshot.")})]
}
_OPTIONS = several(_OPTION, "Choices to offer. The person may also answer freely.", minItems=2, maxItems=8)
_QUESTION = {
    "question": filled("The question."),
    "header?": text("Its topic, in a word or two."),
    "options?": _OPTIONS,
    "multiSelect?": flag("Several choices may be picked."),
}
_ANSWER = {
    "type": ["string", "array"],
    "items": {"type": "string"},
    "description": "A choice or your own words. For several questions it may be a list, with one answer for each.",
}


def _questions(call: ToolCall) -> list[Mapping[str, Any]]:
    return call.arg_list("questions") or [call.args]


def _check(call: ToolCall) -> None:
    if ("question" in call.args) == ("questions" in call.args):
        raise ValueError("give either question, with its options, or questions")
    if "options" in call.args and "questions" in call.args:
        raise ValueError("options belongs to question; with questions, put the options inside each")
    asked, answer = len(_questions(call)), call.args.get("answer")
    if asked > 1 and isinstance(answer, list) and len(answer) != asked:
        raise ValueError(f"there are {asked} questions, so give {asked} answers, or one text for them all")


def _worded(question: Mapping[str, Any]) -> str:
    labels = [option if isinstance(option, str) else option["label"] for option in question.get("options", ())]
    how = "any of: " if question.get("multiSelect") else ""
    choices = f" ({how}{' / '.join(labels)})" if labels else ""
    return f"{question['question']}{choices}"


def _answer(ctx: Context[Any], call: ToolCall) -> str:
    questions, answers = _questions(call), call.arg_list("answer")
    if len(questions) == 1 or len(answers) == 1:
        return ", ".join(answers)
    return "\n".join(f"{question['question']} {answer}" for question, answer in zip(questions, answers, strict=True))


ASK_USER_QUESTION = tool(
    "AskUserQuestion",
    "Ask the person a question, or several. The call waits for them, and its result is their answer.",
    Tier.READ_ONLY,
    {
        "question?": _QUESTION["question"],
        "options?": _OPTIONS,
        "questions?": several(object_of(_QUESTION), "Several questions, in place of one.", minItems=1, maxItems=8),
    },
    _answer,
    check=_check,
    ask=lambda call: " ".join(map(_worded, _questions(call))),
    hold="only a person can answer a question",
    answer=("answer", _ANSWER),
    uses_thread=True,
)
