"""How Linux schedules a process that is woken for every request or response."""

import os
import sys
from contextlib import suppress


def schedule_as_batch() -> None:
    """By default a thread that wakes interrupts its waker, often only to wait for the GIL that the waker holds.

    Under SCHED_BATCH it waits its turn, with the same share of the CPU. Threads that start later inherit this.
    """
    # A container may forbid the call, and an operator may have chosen another policy.
    with suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
