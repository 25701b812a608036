"""Times each reader on the tests' samples, with their records repeated to a small and a large size."""

import argparse
import io
import re
import time
from pathlib import Path

from reconciliation.formats import Options, Unreadable, open_report

SAMPLES = Path(__file__).parents[1] / "tests/reconciliation/formats/samples"
# What repeats in each kind of file. In a plain table it is everything below the header.
RECORDS = {
    "bai2.txt": r"^16,.*?(?=^49,)",
    "camt053.xml": r"<Ntry>.*</Ntry>",
    "mt940.sta": r"^:61:.*(?=^:62F:)",
    "norma43.n43": r"^22.*?(?=^33)",
    "paypal_api.json": r'\{\s*"transaction_info".*\}(?=\s*\]\s*[,}])',
    "paypal_stl.csv": r"^SB,.*?(?=^SF,)",
    "statement.ofx": r"<STMTTRN>.*</STMTTRN>",
    "stripe_api.jsonl": r".*",
}


def read(sample: Path, copies: int) -> tuple[int, float]:
    text = sample.read_text()
    separator = "," if sample.suffix == ".json" else ""
    pattern = RECORDS.get(sample.name, r"(?<=\n).*")
    data = re.sub(
        pattern,
        lambda found: separator.join([found[0]] * copies),
        text,
        count=1,
        flags=re.DOTALL | re.MULTILINE,
    ).encode()
    began = time.process_time()
    rows = sum(1 for _ in open_report(io.BytesIO(data), Options()).rows())
    return rows, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    rows = parser.parse_args().rows
    for sample in sorted(SAMPLES.iterdir()):
        each, _ = read(sample, 1)
        sizes = (read(sample, size // each) for size in (rows // 50, rows))
        try:
            said = "".join(
                f"{seconds / count * 1e6:7.1f} µs a row of {count:<8,}" for count, seconds in sizes
            )
        except Unreadable as refusal:
            said = f"refused: {refusal}"
        print(f"{sample.name:<24}{said}")


if __name__ == "__main__":
    main()
