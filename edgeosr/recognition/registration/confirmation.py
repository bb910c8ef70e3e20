"""Committing a change that may need the user's confirmation, with no lock held while waiting."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.bundle.transactions import open_write_transaction

_Summary = TypeVar("_Summary")


@dataclass(frozen=True)
class Proposal(Generic[_Summary]):
    """A change that is computed but not committed.

    Attributes:
        revision: The revision to commit.
        summary: What the user is shown. Equal summaries need only one confirmation.
        needs_confirmation: False if it can be committed at once.
    """

    revision: Revision
    summary: _Summary
    needs_confirmation: bool


def commit_with_confirmation(
    bundle: Path,
    propose: Callable[[ClassStore, Revision], Proposal[_Summary]],
    confirm: Callable[[_Summary], bool],
) -> _Summary | None:
    """Commit the result of `propose`, and return its summary; or None if `confirm` declines.

    `confirm` is called after the transaction is rolled back. The change is then computed again on
    the current revision. If another writer has altered its summary, `confirm` is called again.
    """
    confirmed: _Summary | None = None
    while True:
        with open_write_transaction(bundle) as (store, revision):
            proposal = propose(store, revision)
            if not proposal.needs_confirmation or proposal.summary == confirmed:
                store.commit(proposal.revision)
                return proposal.summary
            store.roll_back()
        if not confirm(proposal.summary):
            return None
        confirmed = proposal.summary
