"""Makes Python look like macOS's: the names that only Linux has are removed. Put this folder on PYTHONPATH."""

import fcntl
import os
import shutil
import sys
import sysconfig
import tempfile
from importlib import import_module

# These choose their behaviour as they are imported, and must still see Linux.
for name in ("asyncio", "ctypes", "multiprocessing", "ssl", "subprocess", "urllib.request", "uuid", "zoneinfo"):
    import_module(name)
sysconfig.get_config_vars()

LINUX_ONLY = {
    os: "O_PATH O_TMPFILE O_NOATIME getxattr setxattr listxattr removexattr pidfd_open fdatasync copy_file_range",
    fcntl: "F_SETSIG F_GETSIG F_SETLEASE F_GETLEASE",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        delattr(module, name)
shutil._copyxattr = lambda *args, **options: None
tempfile._O_TMPFILE_WORKS = False
sys.platform = "darwin"
