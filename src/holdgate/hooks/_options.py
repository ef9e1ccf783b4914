"""The arguments of `holdgate hook`."""

import os
import sys

from holdgate.core._errors import WiringError
from holdgate.hooks._host import DEFAULT

LONGEST_WAIT = 7 * 24 * 3600
_CONSENTS = ("--ask-less", "--rehearse", "--sandbox")

USAGE = """\
Usage: holdgate hook [--install | --uninstall] [--user] [--agent NAME] [--ask-less | --rehearse | --sandbox]
                     [--wait SECONDS]

  Judge and record a coding agent's calls, as its hook: JSON on stdin, JSON on stdout.

Options:
  --install       Add the hook to the agent's settings for this project, with the options below.
  --uninstall     Take it out again, with every setting that was made.
  --user          Change your own settings instead, for every project.
  --agent NAME    claude (the default), codex or gemini.
  --ask-less      Run unasked what can be undone. It picks the best of the next two that works here.
  --rehearse      The same, and rehearse shell commands to see what they do.
  --sandbox       The same, and leave other programs to the agent's own sandbox, which is turned on.
  --wait SECONDS  Hold each question for `holdgate approve` or the inbox, and wait this long for the answer.
  -h, --help      Show this message and exit."""


class HookOptions:
    def __init__(self, argv: list[str]) -> None:
        switches, values, words = set(), {}, iter(argv)
        for word in words:
            flag, equals, value = word.partition("=")
            if word in ("--install", "--uninstall", "--user", *_CONSENTS, "--help", "-h"):
                switches.add(word)
            elif flag not in ("--agent", "--wait", "--below", "--run"):
                raise WiringError(f"hook cannot take {word!a}; see `holdgate hook --help`")
            elif value := value if equals else next(words, ""):
                values[flag] = value
            else:
                raise WiringError(f"{flag} needs a value; see `holdgate hook --help`")
        self.agent = values.get("--agent", DEFAULT)
        self.wait = _seconds(values["--wait"]) if "--wait" in values else None
        self.run = values.get("--run", "")
        """The code of a rehearsal, in the command that the host runs in its place."""
        self.below = values.get("--below", "")
        """The project for whose subfolders this entry of the user's own settings is."""
        self.install, self.uninstall = "--install" in switches, "--uninstall" in switches
        self.user, self.rehearse = "--user" in switches, "--rehearse" in switches
        self.sandbox = "--sandbox" in switches
        self.consents = not switches.isdisjoint(_CONSENTS)
        """Whether the user has agreed that what can be undone runs unasked."""
        if self.rehearse and self.sandbox:
            raise WiringError("no rehearsal can run inside an agent's sandbox; give --rehearse or --sandbox, not both")
        self.help = not switches.isdisjoint(("--help", "-h"))
        if not self.help and ((self.install and self.uninstall) or (self.user and self.install == self.uninstall)):
            raise WiringError("give either --install or --uninstall; see `holdgate hook --help`")

    @property
    def consent_flag(self) -> str:
        return "--rehearse" if self.rehearse else "--sandbox" if self.sandbox else "--ask-less"


def hook_command(*arguments: str) -> str:
    """`holdgate hook` for a shell, by its full path, as the host's PATH may differ."""
    import shlex

    script = os.path.join(os.path.dirname(sys.executable), "holdgate")
    # -P keeps a project's own files from standing in for modules.
    words = [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "holdgate"]
    return shlex.join([*words, "hook", *arguments])


def _seconds(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= LONGEST_WAIT):
        raise WiringError(f"--wait is {text!a}; give whole seconds, from 0 to {LONGEST_WAIT} (a week)")
    return int(text)
