"""The heddle command. Its code is in the extension module, so that the wheel holds it once."""

import os
import signal
import sys

from heddle import _core


def main() -> int:
    # Python would put off an interrupt until the command ended, and ignore a closed pipe.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_program([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
