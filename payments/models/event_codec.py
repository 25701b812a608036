"""Compresses an event's body. Never change the dictionary or the marks: stored events depend on them."""

from collections.abc import Sequence

from core.compression import Codec

# The columns of an event that its body repeats. In a stored body, a mark stands in for each. JSON has no such bytes.
ID_COLUMNS = ("id", "merchant_id", "payment_id", "operation_id")
_MARKS = (b"\x01", b"\x02", b"\x03", b"\x04")

EVENT_CODEC = Codec(
    '"failure":{"code":"card_declined","buyer_message":"Your card was declined. Please use another payment method.",'
    '"retryable":false,"provider_code":"generic_decline"}'
    '"dispute":{"provider_reference":"","stage":"chargeback","status":"open","amount":,"reason":"'
    '"type":"payment.failed","status":"failed","type":"payment.canceled","status":"canceled","kind":"cancel",'
    '"type":"payment.requires_action","status":"requires_action","next_action":{"type":"redirect","url":"https://'
    '"page":{"reference":"cs_live_","payment_method_type":"card","expires_at":"20'
    '"type":"refund.succeeded","kind":"refund","status":"partially_refunded","status":"pending",'
    '"type":"payment.authorized","capture":"manual","status":"authorized","allowed_actions":["capture","cancel"],'
    '"provider":"adyen","provider":"paypal","card":{"brand":"mastercard","currency":"USD","currency":"GBP",'
    '"save_payment_method":true,"payment_method":"spm_","off_session":false,"capture":"multiple",'
    '"capturable_amount":,"can_capture_in_parts":true,"final":false,"reference":null,"capture":"op_'
    '{"id":"\x01","type":"payment.captured","created_at":"20Z","payment":{"id":"\x03","merchant":"\x02","order":"",'
    '"amount":,"currency":"EUR","capture":"automatic","status":"captured","processing":false,"authorized_amount":,'
    '"captured_amount":,"refunded_amount":0,"pending_refund_amount":0,"released_amount":0,"reversed_amount":0,'
    '"allowed_actions":["refund"],"next_action":null,"capture_before":null,"failure":null,"dispute":null,'
    '"card":{"brand":"visa","last4":""},"provider":"stripe","provider_account":"acct_","provider_reference":"pi_",'
    '"operations":[{"id":"op_","payment":"\x03","kind":"authorize","status":"succeeded","amount":,"currency":"EUR",'
    '"origin":"api","provider_reference":"pi_","failure":null,"stray_amount":0,"page":null,"created_at":"20Z"},'
    '{"id":"\x04","payment":"\x03","kind":"capture","status":"succeeded","amount":Z"}],"client_token":null,'
    '"checkout_url":null,"expires_at":null,"metadata":{},"version":2,"created_at":"20Z"},"operation":{"id":"\x04'
)


def pack(document: bytes, ids: Sequence[str | None]) -> bytes:
    """`ids` are the values of ID_COLUMNS."""
    for mark, value in zip(_MARKS, ids, strict=True):
        if value:
            document = document.replace(value.encode(), mark)
    return EVENT_CODEC.compress(document)


def unpack(stored: bytes | memoryview, ids: Sequence[str | None]) -> bytes:
    document = EVENT_CODEC.decompress(stored)
    for mark, value in zip(_MARKS, ids, strict=True):
        if value:
            document = document.replace(mark, value.encode())
    return document
