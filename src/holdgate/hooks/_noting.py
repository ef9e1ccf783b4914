"""The events that ask for no verdict: a prompt, the end of a call, and the end of a session."""

from contextlib import closing

from holdgate.hooks._history import is_rehearsed
from holdgate.hooks._host import Host, HostEvent
from holdgate.hooks._project import Project, forget_start, remember_start


def take_note(host: Host, event: HostEvent) -> str:
    """Record an event. Returns what the user should be warned of, if anything."""
    project = Project(event, host.name)
    with closing(project.history) as history:
        if event.moment == "prompt":
            remember_start(event.session, project.start)
            history.begin_turn()
            if project.guards:
                project.guards.note_prompt(event.prompt)
            if project.config.left_out("ledger"):
                return "the ledger that holdgate.toml names is not used until you run `holdgate trust` here"
        elif event.moment == "end":
            history.end_session()
            forget_start(event.session)
        elif (record := history.running()) and is_rehearsed(record):
            history.give_up(record)  # Keeping it would have ended its record.
        else:
            project.end_call(record)
            history.withdraw_proposal()
    return ""
