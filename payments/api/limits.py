"""Each merchant's share of the API. Reads and writes are apart, so a report cannot hold up a checkout."""

from django.conf import settings

from core.http.rate_limits import RateLimit

WRITES = RateLimit(settings.WRITES_PER_SECOND, "writes")
READS = RateLimit(settings.READS_PER_SECOND, "reads")
# Summing a ledger costs about as much as this many plain reads.
BALANCES_COST = 20
