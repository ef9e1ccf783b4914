import sys

from holdgate.cli._main import main

sys.exit(main())
