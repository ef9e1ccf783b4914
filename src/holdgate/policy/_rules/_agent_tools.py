"""The tools that coding agents share, by their lower-case names."""

from holdgate.core._decide import Kind

MAIN_ARGUMENT: dict[Kind, str] = {"shell": "command", "read": "file_path", "edit": "file_path", "fetch": "url"}

KINDS: dict[str, tuple[Kind, str]] = {
    "bash": ("shell", "command"),
    "monitor": ("shell", "command"),
    "read": ("read", "file_path"),
    "notebookread": ("read", "notebook_path"),
    "grep": ("read", "path"),
    "glob": ("read", "path"),
    "ls": ("read", "path"),
    "edit": ("edit", "file_path"),
    "write": ("edit", "file_path"),
    "multiedit": ("edit", "file_path"),
    "notebookedit": ("edit", "notebook_path"),
    "webfetch": ("fetch", "url"),
}
"""What each tool touches, and the argument that says where."""

FAMILY: dict[Kind, str] = {"shell": "bash", "read": "read", "edit": "edit", "fetch": "webfetch"}
"""The name under which a rule reaches every tool of a kind."""

SEARCHES = {"grep": "glob", "glob": "pattern"}
"""Tools that search the current folder unless told otherwise, and their argument that picks files."""

SIDE_ARGUMENTS: dict[Kind, tuple[str, ...]] = {
    "shell": ("description", "timeout", "run_in_background", "dangerouslyDisableSandbox"),
    "read": ("offset", "limit", "pages", "pattern", "output_mode"),
    "edit": ("old_string", "new_string", "replace_all", "content"),
    "fetch": ("format", "prompt"),
}
"""In `Bash(word:value)`, only these words are arguments. Any other starts a command or a path."""

SELECTORS = {
    "agent": ("subagent_type", "name"),
    "task": ("subagent_type", "name"),
    "skill": ("skill",),
    "slashcommand": ("command",),
    "powershell": ("command",),
    "websearch": ("query",),
}
"""The arguments that `Tool(text)` is compared with. An allow rule heeds only the first that is given."""

IN_BACKGROUND = "run_in_background"

UNCONFINED = "dangerouslyDisableSandbox"
"""The argument with which a shell call asks to run outside its sandbox."""
