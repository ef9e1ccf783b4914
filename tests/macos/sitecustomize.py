"""Makes Python look like that of macOS, in every process that has this folder on its `PYTHONPATH`.

It finds uses of what only Linux has. It shows nothing about Seatbelt, `clonefile`, bash 3.2 or the BSD tools.
"""

import _signal
import contextlib
import fcntl
import importlib
import os
import select
import selectors
import shutil
import signal
import sys
import sysconfig

# These choose their behaviour as they are imported, and must still see Linux.
for name in "asyncio ctypes multiprocessing ssl subprocess truststore urllib.request uuid webbrowser zoneinfo".split():
    with contextlib.suppress(ImportError):
        importlib.import_module(name)

LINUX_ONLY = {
    os: """O_PATH O_TMPFILE O_NOATIME O_DIRECT getxattr setxattr listxattr removexattr pidfd_open P_PIDFD waitid pipe2
        fdatasync sched_getaffinity copy_file_range memfd_create eventfd splice getresuid posix_fallocate posix_fadvise
        getrandom""",
    fcntl: "F_SETSIG F_GETSIG F_SETLEASE F_GETLEASE F_SETPIPE_SZ F_GETPIPE_SZ",
    select: "epoll",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal",
    _signal: "sigtimedwait sigwaitinfo",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        if hasattr(module, name):
            delattr(module, name)
importlib.import_module("tempfile")._O_TMPFILE_WORKS = False
selectors.DefaultSelector = selectors.PollSelector
shutil._copyxattr = lambda *args, **options: None
sysconfig.get_config_vars()
sys.platform = "darwin"
