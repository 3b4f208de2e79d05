"""The child process. It runs the calls that arrive on its input until that ends, and then cleans the server up.

A call is a pickled pair of a method's name and its arguments. Its answer is the pickled result, or an exception.
"""

import os
import pickle
import signal
import sys
from typing import BinaryIO

from coach_ext.carla.remote.connection import ServerLostError
from coach_ext.core.errors import InputError

_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2


def _reserve_standard_output() -> BinaryIO:
    """Return the pipe to the parent, and send all that is printed from now on to the standard error instead."""
    pipe = os.fdopen(os.dup(_STANDARD_OUTPUT), "wb")
    os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
    return pipe


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then ends our input.
    answers = _reserve_standard_output()
    # CARLA's library prints, so it is loaded only when that can no longer get among the answers.
    from coach_ext.carla.carla09.session import Session

    session = None
    try:
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            answer: object = None
            try:
                if method == "connect":
                    session = Session(*arguments)
                else:
                    answer = getattr(session, method)(*arguments)
            except (InputError, ServerLostError) as error:
                answer = error
            except RuntimeError as error:  # This is how the library reports timeouts and failed calls.
                answer = ServerLostError(str(error))
            pickle.dump(answer, answers)
            answers.flush()
    except (EOFError, OSError):  # The parent has gone. On Windows, a broken pipe is a plain OSError.
        pass
    finally:
        if session:  # Also after a fault of ours, since a server that is left synchronous seems to hang.
            session.close()
    os._exit(0)  # The library's threads can hang or crash an orderly exit.


if __name__ == "__main__":
    main()
