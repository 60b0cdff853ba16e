"""A session with the server through an admin kit, which reconnects after the server has been away."""

import json
import logging
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from fedward.errors import FedwardError, InputError

# Answers that say something about a job, over a connection that is fine.
_ABOUT_THE_JOB = (api_spec.JobNotRunning, api_spec.JobNotDone, api_spec.JobNotFound)


class Unreachable(Exception):
    """The server gave no usable answer. It may give one later."""


class Admin:
    def __init__(self, kit: Path, *, log: Path) -> None:
        self.kit = kit.absolute()
        try:
            config = json.loads((kit / "startup" / "fed_admin.json").read_bytes())["admin"]
        except OSError, ValueError, KeyError:
            raise InputError(
                f"{kit} is not an admin kit. Give the folder that holds startup/fed_admin.json."
            ) from None
        self._user, self.address = config["username"], f"{config['host']}:{config['port']}"
        self._session: Session | None = None
        self._log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        logging.basicConfig(filename=log, level=logging.WARNING, force=True)

    def call[T](self, command: Callable[[Session], T]) -> T:
        try:
            with self._log.open("a") as log, redirect_stdout(log):  # FLARE prints as it connects
                self._session = self._session or new_secure_session(
                    self._user, str(self.kit), timeout=5.0, command_timeout=20.0, auto_login_max_tries=1
                )
                return command(self._session)
        except (FedwardError, *_ABOUT_THE_JOB):
            raise
        except (api_spec.AuthorizationError, api_spec.InvalidJobDefinition) as error:
            raise InputError(f"The server refused: {error}. Check the admin's role and the job.") from None
        except Exception as error:  # FLARE reports a lost connection as any of a dozen classes
            self.close()
            raise Unreachable(str(error) or type(error).__name__) from error

    def download(self, job_id: str, into: Path) -> Path:
        return Path(self.call(lambda session: session.download_job_result(job_id, str(into))))

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(Exception):
                session.close()
