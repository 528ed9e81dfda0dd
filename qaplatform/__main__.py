import sys

from qaplatform.cli import main

sys.exit(main())
