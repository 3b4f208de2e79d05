"""The child process: runs the calls that arrive on its input until that ends, and then cleans the server up."""

import contextlib
import os
import pickle
import sys
from typing import Any

from coach_ext.core.errors import InputError
from coach_ext.driving.backends.remote.connection import ServerLostError


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # CARLA's library prints.
    from coach_ext.driving.backends.carla09.session import Session

    session = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, argument = pickle.load(sys.stdin.buffer)
            try:
                if method == "connect":
                    session = Session(argument)
                    answer: Any = session.prepare()
                else:
                    answer = getattr(session, method)(argument)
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
