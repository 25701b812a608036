"""Receives an uploaded file. Django parses a form before any view has checked who sent it."""

from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadhandler import SkipFile, TemporaryFileUploadHandler

from console.common.access import Can, may

# Some two million rows, and ten times as many in a ZIP. `cuadre import_report` takes more.
MAX_UPLOAD_BYTES = 1024**3
# The rest of the form.
FORM_BYTES = 64 * 1024


class ToDisk(TemporaryFileUploadHandler):
    def handle_raw_input(self, input_data: Any, META: Any, content_length: int, *_: Any, **__: Any) -> None:
        if content_length > MAX_UPLOAD_BYTES + FORM_BYTES:
            raise RequestDataTooBig(f"An upload may have at most {MAX_UPLOAD_BYTES:,} bytes.")

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        user = getattr(self.request, "user", None)
        if not (user and may(user, Can.RECONCILE, Can.CONFIGURE)):
            raise SkipFile
        super().new_file(*args, **kwargs)
