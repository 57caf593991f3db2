import sys

from sptsjax.cli import main

sys.exit(main())
