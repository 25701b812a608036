"""An SMTP server on loopback that writes down each mail: `python -m sandbox.drill.mailbox PORT FILE`."""

import asyncio
import email
import json
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope

from config.launcher.ports import LOOPBACK

POLL_SECONDS = 0.02


class Mailbox:
    def __init__(self, path: Path) -> None:
        self._file = path.open("a", buffering=1)
        self._holds = path.with_suffix(".holds")
        self._holds.mkdir(exist_ok=True)

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        message = email.message_from_bytes(envelope.original_content or b"")
        kept = {"to": envelope.rcpt_tos[0], "id": message["Message-ID"], "subject": message["Subject"]}
        self._file.write(json.dumps(kept) + "\n")
        # A file in this folder keeps the sender in doubt, so that a kill can be aimed at that moment.
        while any(self._holds.iterdir()):
            await asyncio.sleep(POLL_SECONDS)
        return "250 OK"


async def serve(port: int, path: Path) -> None:
    mailbox, loop = Mailbox(path), asyncio.get_running_loop()
    server = await loop.create_server(lambda: SMTP(mailbox, hostname="localhost"), LOOPBACK, port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), Path(sys.argv[2])))
