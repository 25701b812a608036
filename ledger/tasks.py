from celery import shared_task

from ledger.seal import catch_up

# Half the beat interval, so that the backlog of an import does not keep other upkeep waiting.
SEAL_SECONDS = 1.0


@shared_task
def seal() -> None:
    catch_up(seconds=SEAL_SECONDS)
