"""The ways out of the cases that payments open, and the steps that such a case shows.

rehearsal.py previews a repair by running it on a copy. conflicts.py, unknowns.py, strays.py, aftermath.py,
repaying.py and effects.py hold the remedies, and steps.py tells what is already done.
"""

from core.cases import remedies
from core.cases.steps import SOURCES
from payments.remedies import conflicts, effects, repaying, reversals, strays, unanswered, unknowns
from payments.remedies.steps import steps_of_payment


def register() -> None:
    remedies.register(
        unknowns.AskProvider(),
        unknowns.SettleUnknown(),
        unanswered.FailUnanswered(),
        unknowns.CorrectReference(),
        unknowns.DismissReference(),
        unknowns.ConfirmExpired(),
        unknowns.DismissLookUp(),
        unknowns.CredentialsFixed(),
        conflicts.AcceptTheirs(),
        conflicts.KeepOurs(),
        conflicts.DismissConflict(),
        conflicts.Ship(),
        strays.RefundStray(),
        strays.WriteOff(),
        strays.CancelAgain(),
        strays.DismissHold(),
        repaying.Repay(),
        reversals.RecordRestored(),
        reversals.ReleaseReserve(),
        reversals.DismissReversal(),
        reversals.RecordDispute(),
        reversals.DismissLostDispute(),
        effects.ConfirmMail(),
        effects.Resend(),
        effects.DismissEffect(),
    )
    SOURCES.extend([steps_of_payment, unanswered.steps_of_unanswered])
