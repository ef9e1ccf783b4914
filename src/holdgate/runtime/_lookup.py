"""Finding a proposal or a run by its id, which may be shortened to any unique prefix."""

from holdgate.config._locations import shown_url
from holdgate.core._errors import ProposalError
from holdgate.core._text import quote
from holdgate.ledger._records import Record
from holdgate.runtime._proposal import ProposalRef, RunRef, proposal_id_of, run_id_of
from holdgate.runtime._storage import Storage


class UnknownId(ProposalError):
    """No proposal or run has this id."""


def find_record(storage: Storage, id: ProposalRef) -> Record:
    id = proposal_id_of(id)
    whole = isinstance(id, str) and id.isascii() and id.isalnum()
    record = (whole and storage.ledger.get(id)) or storage.ledger.get(_complete(storage, "id", "proposal", id))
    if record is None:
        raise ProposalError(f"proposal {id} has just been pruned")
    return record


def find_run(storage: Storage, prefix: RunRef) -> str:
    return _complete(storage, "run_id", "run", run_id_of(prefix))


def _complete(storage: Storage, column: str, noun: str, prefix: str) -> str:
    text = prefix.strip().lower() if isinstance(prefix, str) else ""
    found = storage.ledger.starting_with(column, text)
    if len(found) > 1:
        raise ProposalError(f"{quote(text)} starts more than one {noun}'s id ({', '.join(found)}); type more of it")
    if not found:
        other, kind = ("run_id", "a run") if column == "id" else ("id", "a call")
        if len(text) >= 6 and storage.ledger.starting_with(other, text):
            cure = "use `approve --run` or `log --run`" if column == "id" else "`holdgate show` names its run"
            raise ProposalError(f"{text} is the id of {kind}, not of a {noun}; {cure}")
        raise UnknownId(f"no {noun} {quote(str(prefix))} is in {shown_url(storage.url)}; see `holdgate pending`")
    return found[0]
