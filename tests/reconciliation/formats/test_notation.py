import io
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from reconciliation.formats import Options, Unreadable, open_report
from reconciliation.formats.controls import Controls
from reconciliation.formats.reading.dates import Calendar


def statement(*lines):
    """It ends with a debit, which shows that its amounts are signed."""
    return "Date;Amount\n" + "".join(f"{line}\n" for line in (*lines, "2026-03-31;-1"))


@pytest.mark.parametrize(
    ("written", "currency", "minor"),
    [
        ("1,234.50", "EUR", 123450),
        ("1.234,5", "EUR", 123450),
        ("1'234.50", "CHF", 123450),
        ("1\u202f234,50 €", "EUR", 123450),
        ("1,23,456.00", "INR", 12345600),
        ("\u22125.00", "EUR", -500),
        ("5.00-", "EUR", -500),
        ("($5.00)", "USD", -500),
        ("5.00 DR", "GBP", -500),
        (".91", "EUR", 91),
        ("1.25E+2", "EUR", 12500),
        ("1.000", "JPY", 1000),
        ("0.125", "KWD", 125),
    ],
)
def test_amounts_are_read_as_people_write_them(read, written, currency, minor):
    assert read(statement(f"2026-03-16;{written}"), currency=currency)[0][0].net == minor


@pytest.mark.parametrize(
    "written", ["", "NaN", "n/a", "about 5", "1,23.00", "1.2.3", "--5", "5.0001", "1_0.00", "9" * 20, "(5"]
)
def test_anything_else_is_refused_with_its_line(read, written):
    with pytest.raises(Unreadable) as raised:
        read(statement("2026-03-15;1.00", f"2026-03-16;{written}"), currency="EUR")
    assert raised.value.line == 3


def test_a_decimal_mark_is_taken_from_a_later_row_or_asked_for(read):
    assert read(statement("2026-03-15;1.200", "2026-03-16;0,50"), currency="EUR")[0][0].net == 120000
    alone = statement("2026-03-15;1.200")
    with pytest.raises(Unreadable, match=r"line 2: '1\.200'.*a point or a comma"):
        read(alone, currency="EUR")
    assert read(alone, currency="EUR", decimal_mark=".")[0][0].net == 120


def test_a_date_order_is_taken_from_the_last_of_many_rows_or_asked_for(read):
    unclear = ["01/02/2026;1.00"] * 3000
    rows, _ = read(statement(*unclear, "01/13/2026;1.00"), currency="EUR")
    assert (len(rows), rows[0].day) == (3002, date(2026, 1, 2))
    with pytest.raises(Unreadable, match=r"line 2: '01/02/2026'.*dmy or mdy"):
        read(statement(*unclear), currency="EUR")
    assert read(statement(*unclear), currency="EUR", date_order="dmy")[0][0].day == date(2026, 2, 1)


def test_each_time_on_a_day_that_was_read_before_is_still_read_and_checked():
    moment = Calendar(Options(), Controls()).moment
    assert moment("13/01/2026") == (date(2026, 1, 13), None)
    assert moment("13/01/2026 9:05 pm CET")[1].isoformat() == "2026-01-13T21:05:00+01:00"
    assert moment("13/01/2026 08:00:30", "GMT")[1].isoformat() == "2026-01-13T08:00:30+00:00"
    for clock in ("25:00", "24:00:00", "10:60", "10:00:60"):
        with pytest.raises(Unreadable, match="no valid time of day"):
            moment(f"13/01/2026 {clock}")


@pytest.mark.parametrize(
    ("times", "days"),
    [
        # In Madrid, 29 March 2026 has 23 hours, and runs from 23:00 to 22:00 UTC.
        (["2026-03-28 23:00:00", "2026-03-29 21:59:59"], (29, 29)),
        (["2026-03-29 12:00:00", "2026-03-29 22:00:00", "2026-03-28 22:59:59"], (28, 30)),
    ],
)
def test_a_file_covers_the_days_of_its_rows_in_the_merchants_zone(times, days):
    header = "balance_transaction_id,created_utc,reporting_category,currency,gross,net\n"
    text = header + "".join(f"txn_{n},{time},fee,eur,-1.00,-1.00\n" for n, time in enumerate(times))
    report = open_report(io.BytesIO(text.encode()))
    list(report.rows(ZoneInfo("Europe/Madrid")))
    assert (report.controls.first_day.day, report.controls.last_day.day) == days


@pytest.mark.parametrize("lines", [("13/01/2026;1", "01/13/2026;1"), ("2026-01-13;1.50", "2026-01-13;1,50")])
def test_a_file_that_mixes_two_notations_is_refused(read, lines):
    with pytest.raises(Unreadable, match="line 3"):
        read(statement(*lines), currency="EUR")


def test_a_missing_currency_is_asked_for(read):
    with pytest.raises(Unreadable) as raised:
        read("ALL TRANSACTIONS\n" + statement("2026-03-16;1.00"))
    assert raised.value.option == "currency"
