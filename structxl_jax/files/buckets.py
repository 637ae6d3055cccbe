"""Google Cloud Storage as etils reaches it, with one change: an outage is not an OSError.

gcsfs reports a lost connection as an OSError, which callers take for a wrong path, and `isdir` turns into
False. Raised as an `Outage`, it is caught by none of them and ends the command with exit code 1.
"""

import logging
from typing import Any

import fsspec
import gcsfs
from gcsfs.retry import HttpError, is_retriable
from google.auth.exceptions import TransportError

from structxl_jax.errors import Outage, first_line


class Buckets(gcsfs.GCSFileSystem):
    def __init__(self, **options: Any) -> None:
        # By default a listing is remembered for ever, and would miss what orbax and other hosts write.
        super().__init__(**options | {"use_listings_cache": False})

    async def _call(self, *arguments: Any, **options: Any) -> Any:
        """Every request passes here, after gcsfs has retried it for about half a minute."""
        try:
            return await super()._call(*arguments, **options)
        except Exception as error:
            if is_retriable(error) or isinstance(error, TimeoutError | ConnectionError | TransportError):
                raise Outage("Google Cloud Storage", first_line(error)) from error
            if isinstance(error, HttpError) and error.code == 401:
                raise PermissionError(error.message) from error
            raise


fsspec.register_implementation("gcs", Buckets, clobber=True)  # the name that etils asks for
logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback of each error that it raises
