"""`holdgate hook`: one event of a coding agent's comes in as JSON, and one answer goes out.

A host runs a call when its hook crashes, so every fault here ends in exit code 2, which blocks. For the same reason the
imports are inside `main`'s guard.
"""

import gc
import os
import sys

BLOCK = 2


def main(argv: list[str]) -> int:
    if sys.argv[1:] != ["hook", *argv]:  # Another program has called this.
        return _run(argv)
    # The process is about to end. Collecting garbage and taking the interpreter apart would cost a tenth of its time.
    gc.disable()
    code = _run(argv)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        code = BLOCK
    os._exit(code)


def _run(argv: list[str]) -> int:
    prefix = "holdgate:"
    try:
        from holdgate.hooks._options import USAGE, HookOptions

        options = HookOptions(argv)
        if options.help:
            print(USAGE)
        elif options.install or options.uninstall:
            from holdgate.hooks._install import set_up

            print(set_up(options))
        elif options.run:
            from holdgate.hooks._wrapper import run

            return run(options.run)
        elif sys.stdin.isatty():
            print(USAGE)
        else:
            prefix = "holdgate blocked the call:"
            from holdgate.hooks._answer import answer_stream

            print(answer_stream(sys.stdin.buffer, options), end="", flush=True)
    except BaseException as error:
        try:
            from holdgate.core._errors import describe
            from holdgate.core._text import visible

            reason = visible(describe(error))
        except BaseException:
            reason = ascii(error)
        print(prefix, reason, file=sys.stderr)
        return BLOCK
    return 0
