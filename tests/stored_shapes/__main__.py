import json
import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from tests.stored_shapes import breaks, columns, pin_of, shape  # noqa: E402

for column in columns():
    path, key, pins = pin_of(column)
    pinned, current = set(pins.get(key, ())), shape(column)
    if broken := breaks(pinned, current):
        print(f"{column} needs an upgrade: {broken}")
    elif pinned != current:
        path.write_text(json.dumps(pins | {key: sorted(current)}, indent=1, sort_keys=True) + "\n")
        print(f"Pinned {key}.")
