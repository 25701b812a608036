"""Moves what the rules remember of an operation from the JSON of `notes` into columns of its own.

Each call in its log becomes an array.
"""

from django.db import migrations, models

import core.db.fields
from core.db.operations import Together

# Nothing says whether a stored deadline was the provider's, so each counts as a guess, which refuses no capture.
# Stripe's pay-later methods were given a card's hold, and get their own.
FILL_COLUMNS = """
UPDATE payments_operation operation SET
    method = CASE WHEN kind = 'authorize' THEN coalesce(params ->> 'payment_method_type', '') ELSE '' END,
    card_brand = CASE WHEN operation.id = payment.attempt_id THEN payment.card_brand ELSE '' END,
    card_last4 = CASE WHEN operation.id = payment.attempt_id THEN payment.card_last4 ELSE '' END,
    hold_expires_at = CASE WHEN operation.id = payment.attempt_id THEN payment.capture_before END,
    hold_is_guess = operation.id = payment.attempt_id AND payment.capture_before IS NOT NULL,
    erased = notes @> '{"erased": true}',
    challenged_at = (notes ->> 'challenged_at')::timestamptz,
    next_action = nullif(notes -> 'action', 'null'),
    checked_before_cancel = notes @> '{"last_look": true}',
    expiry = CASE WHEN notes @> '{"hold_overdue": true}' THEN 'overdue'
        WHEN (notes ->> 'looked_for')::timestamptz = payment.capture_before THEN 'asked'
        WHEN notes ? 'warned' THEN 'warned' ELSE '' END,
    ended_as = coalesce(notes ->> 'ended', ''),
    leftover = CASE WHEN notes ? 'stray_hold' THEN 'hold' WHEN notes ? 'lingers' THEN 'challenge' ELSE '' END,
    contested = notes @> '{"contested": true}',
    dropped_facts = notes -> 'dropped',
    confirmed_amount = (notes -> 'figure' ->> 0)::bigint,
    confirmed_currency = coalesce(notes -> 'figure' ->> 1, ''),
    undone = notes @> '{"undone": true}',
    latest_webhook = notes -> 'last_word',
    doubted_round = coalesce(notes ->> 'doubt', ''),
    shipment = CASE notes ->> 'withheld' WHEN 'true' THEN 'withheld' WHEN 'false' THEN 'was_withheld' ELSE '' END,
    cleared_to_ship = notes @> '{"released": true}',
    write_offs = notes -> 'written_off',
    written_off_as_chargeback = coalesce((notes ->> 'charged_back')::bigint, 0),
    of_stray = notes @> '{"of_stray": true}',
    rank = (notes ->> 'rank')::integer,
    reserved = notes @> '{"reserved": true}',
    sent_by_tag = notes @> '{"by_tag": true}',
    overdue = notes @> '{"overdue": true}',
    reference_is_typed = notes @> '{"typed": true}',
    conflicts = notes -> 'conflicts',
    held = notes -> 'held',
    calls = (
        SELECT coalesce(jsonb_agg(jsonb_build_array(
            call -> 'at', call -> 'step', call -> 'http', call -> 'ms', call -> 'result',
            coalesce(call ->> 'digest', ''), call -> 'release') ORDER BY place), '[]')
        FROM jsonb_array_elements(calls) WITH ORDINALITY log(call, place))
FROM payments_payment payment
WHERE payment.id = operation.payment_id AND (kind = 'authorize' OR notes <> '{}' OR calls <> '[]');

WITH longer AS (
    UPDATE payments_operation attempt SET hold_expires_at = resolved_at + days * interval '1 day',
        expiry = CASE expiry WHEN 'asked' THEN 'warned' ELSE expiry END
    FROM (VALUES ('affirm', 30), ('afterpay_clearpay', 13), ('cashapp', 7), ('klarna', 27), ('paypal', 10)) hold(name, days),
        core_provideraccount account
    WHERE method = hold.name AND hold_is_guess AND account.id = attempt.account_id AND account.provider = 'stripe'
    RETURNING payment_id, hold_expires_at)
UPDATE payments_payment SET capture_before = hold_expires_at FROM longer WHERE id = payment_id;

SET CONSTRAINTS ALL IMMEDIATE
"""

# What a failed refund still owes is derived from the payment's operations, so they must show a dismissal.
# The watch job recomputes a payment, which closes its case if the buyer has been repaid since.
UPDATE_CASES = """
UPDATE payments_operation SET dismissed_at = core_case.resolved_at
FROM core_case
WHERE core_case.key = 'reversal:' || payments_operation.id AND payments_operation.id = subject
    AND reason = 'reversal' AND resolution = 'Dismissed.'
    AND payments_operation.kind = 'refund_reversal';

WITH reworded AS (
    UPDATE core_case SET summary = replace(summary, 'The buyer is still owed it.', 'The buyer did not get it.')
    WHERE reason = 'reversal' AND resolved_at IS NULL AND summary LIKE 'A refund %'
    RETURNING payment_id)
INSERT INTO core_job (id, lane, channel, rank, since)
SELECT DISTINCT 'watch:' || payment_id, 'calls', '', 0, now() FROM reworded
ON CONFLICT DO NOTHING;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_crashes_and_drain_slots"),
        ("payments", "0005_zeros_and_doubted_orders"),
    ]

    operations = [
        migrations.RenameField("operation", "given", "params"),
        migrations.CreateModel(
            name="Attempt",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("payments.operation",),
        ),
        migrations.CreateModel(
            name="Capture",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("payments.operation",),
        ),
        Together(
            migrations.AddField(
                model_name="operation",
                name="card_brand",
                field=core.db.fields.KeyField(blank=True, db_collation="C", db_default="", default=""),
            ),
            migrations.AddField(
                model_name="operation",
                name="card_last4",
                field=core.db.fields.KeyField(blank=True, db_collation="C", db_default="", default=""),
            ),
            migrations.AddField(
                model_name="operation",
                name="challenged_at",
                field=models.DateTimeField(help_text="When the buyer was first asked to act.", null=True),
            ),
            migrations.AddField(
                model_name="operation",
                name="checked_before_cancel",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="Its challenge ran out, and the provider was asked one last time.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="claimed_refund",
                field=models.JSONField(
                    help_text="A webhook that passed for a cancel, though it called itself a refund.",
                    null=True,
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="cleared_to_ship",
                field=models.BooleanField(
                    db_default=False, default=False, help_text="An operator decided that the order ships."
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="confirmed_amount",
                field=models.BigIntegerField(
                    help_text="The provider's other figure, whose difference is booked as another operation.",
                    null=True,
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="confirmed_currency",
                field=core.db.fields.KeyField(blank=True, db_collation="C", db_default="", default=""),
            ),
            migrations.AddField(
                model_name="operation",
                name="conflicts",
                field=models.JSONField(
                    default=tuple, help_text="The keys of the cases that disagreeing facts opened.", null=True
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="contested",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="It has failed, and the provider has since claimed that it took the money.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="dismissed_at",
                field=models.DateTimeField(
                    help_text="When the buyer was dealt with outside Cuadre.", null=True
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="doubted_round",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The key of the case that asks whether that webhook began another round.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="dropped_facts",
                field=models.JSONField(
                    default=tuple, help_text="The digests of facts that an operator turned down.", null=True
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="ended_as",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The failure code with which a cancel or an expiry ended it.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="erased",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="Its personal data was erased, and a late webhook must not bring the card back.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="expiry",
                field=core.db.fields.KeyField(
                    blank=True,
                    choices=[
                        ("warned", "The shop was warned"),
                        ("asked", "Its time is up, and the provider was asked"),
                        ("overdue", "The provider has not confirmed its end, so it has a case"),
                    ],
                    db_collation="C",
                    db_default="",
                    default="",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="held",
                field=models.JSONField(
                    default=dict,
                    help_text="How much of the merchant's balance it holds, by currency.",
                    null=True,
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="hold_expires_at",
                field=models.DateTimeField(null=True),
            ),
            migrations.AddField(
                model_name="operation",
                name="hold_is_guess",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="The provider named no deadline, so that one comes from the method's policy.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="latest_webhook",
                field=models.JSONField(
                    help_text="The latest by the provider's date, where only dates tell rounds apart.",
                    null=True,
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="leftover",
                field=core.db.fields.KeyField(
                    blank=True,
                    choices=[
                        ("challenge", "Whoever saw its challenge could confirm it again"),
                        ("hold", "It holds the buyer's money"),
                    ],
                    db_collation="C",
                    db_default="",
                    default="",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="method",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The type of payment method, such as `card`.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="next_action",
                field=models.JSONField(null=True),
            ),
            migrations.AddField(
                model_name="operation",
                name="of_stray",
                field=models.BooleanField(
                    db_default=False, default=False, help_text="It returns stray money, and not the order's."
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="overdue",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="Its result has not come in time, so it has a case of its own.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="rank",
                field=models.IntegerField(
                    help_text="The nth reversal and its recovery have rank n. A corrected figure has rank 0.",
                    null=True,
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="reference_is_typed",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="An operator typed the reference, and the provider has not confirmed it.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="release_reference",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The provider's record of releasing the rest of the hold.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="repaid_by_dispute",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="A lost dispute gave the buyer what the failed refund did not.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="repays_id",
                field=core.db.fields.KeyField(
                    blank=True,
                    db_collation="C",
                    db_default="",
                    default="",
                    help_text="The failed refund's reversal that it makes up for.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="reserved",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="The provider may yet repair the failed refund, so its amount stays reserved.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="sent_by_tag",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="A cancel that was first sent before the attempt's reference was known.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="shipment",
                field=core.db.fields.KeyField(
                    blank=True,
                    choices=[("withheld", "It waits for a person"), ("was_withheld", "It no longer waits")],
                    db_collation="C",
                    db_default="",
                    default="",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="undone",
                field=models.BooleanField(
                    db_default=False,
                    default=False,
                    help_text="It failed, and any later word of its success is old or booked elsewhere.",
                ),
            ),
            migrations.AddField(
                model_name="operation",
                name="write_offs",
                field=models.JSONField(default=tuple, null=True),
            ),
            migrations.AddField(
                model_name="operation",
                name="written_off_as_chargeback",
                field=models.BigIntegerField(db_default=0, default=0),
            ),
            migrations.AlterField(
                model_name="operation",
                name="queued",
                field=models.BooleanField(
                    default=False, help_text="It waits for the previous attempt to end."
                ),
            ),
            migrations.AlterField(
                model_name="payment",
                name="waiting",
                field=models.JSONField(default=tuple),
            ),
        ),
        migrations.RunSQL([UPDATE_CASES, FILL_COLUMNS]),
        migrations.RemoveField(
            model_name="operation",
            name="notes",
        ),
        migrations.AddConstraint(
            model_name="operation",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("kind", "authorize"),
                        models.Q(("contested", False), ("hold_expires_at", None), ("method", "")),
                        _connector="OR",
                    ),
                    models.Q(
                        models.Q(
                            (
                                "kind__in",
                                [
                                    "capture_reversal",
                                    "capture_recovery",
                                    "refund_reversal",
                                    "refund_recovery",
                                ],
                            ),
                            ("rank__isnull", False),
                        ),
                        models.Q(
                            models.Q(
                                (
                                    "kind__in",
                                    [
                                        "capture_reversal",
                                        "capture_recovery",
                                        "refund_reversal",
                                        "refund_recovery",
                                    ],
                                ),
                                _negated=True,
                            ),
                            ("rank", None),
                        ),
                        _connector="OR",
                    ),
                    models.Q(
                        (
                            "kind__in",
                            [
                                "refund",
                                "capture_reversal",
                                "capture_recovery",
                                "refund_reversal",
                                "refund_recovery",
                            ],
                        ),
                        ("parent_id", ""),
                        _connector="XOR",
                    ),
                ),
                name="operation_fields_suit_its_kind",
            ),
        ),
    ]
