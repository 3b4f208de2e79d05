"""The child process: runs the calls that arrive on its input until that ends, and then cleans the server up."""

import contextlib
import os
import pickle
import signal
import sys
from typing import Any

from coach_ext.carla.remote.connection import ServerLostError
from coach_ext.core.errors import InputError


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then ends our input.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # CARLA's library prints.
    from coach_ext.carla.carla09.session import Session

    session = None
    with contextlib.suppress(EOFError, OSError):  # On Windows, a broken pipe is a plain OSError.
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            answer: Any = None
            try:
                if method == "connect":
                    session = Session(*arguments)
                else:
                    answer = getattr(session, method)(*arguments)
            except (InputError, ServerLostError) as error:
                answer = error
            except RuntimeError as error:  # How the library reports time-outs and failed calls.
                answer = ServerLostError(str(error))
            pickle.dump(answer, answers)
            answers.flush()
    if session:
        session.close()
    os._exit(0)  # The library's threads can hang or crash an orderly exit.


if __name__ == "__main__":
    main()
