from payments.models.decline import Decline
from payments.models.dispute import Dispute, DisputeJournal
from payments.models.events import (
    SIGNALS_TO_SHIP,
    Effect,
    Endpoint,
    Event,
    EventType,
    FeedBatch,
    OldEndpointSecret,
)
from payments.models.operation import Attempt, Capture, Kind, Operation, Origin
from payments.models.outage import Outage
from payments.models.payment import Payment
from payments.models.recovery import HighWaterMark, Recovery
from payments.models.routing import RoutingRule, RoutingRuleVersion
from payments.models.saved_method import Consent, ProviderToken, SavedMethod, Setup
