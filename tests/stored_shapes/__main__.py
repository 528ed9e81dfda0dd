import json
import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from tests.stored_shapes import breaks, pinned_and_current, read  # noqa: E402

for path, key, pinned, current in pinned_and_current():
    if broken := breaks(pinned, current):
        print(f"{key} needs an upgrade: {broken}")
    elif pinned != current:
        path.write_text(json.dumps(read(path) | {key: sorted(current)}, indent=1, sort_keys=True) + "\n")
        print(f"Pinned {key}.")
