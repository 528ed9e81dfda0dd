from typing import Any

from celery import beat


class Scheduler(beat.Scheduler):
    """Sends every entry, then has beat sleep for the shortest of their intervals.

    Celery's own scheduler waits for a time of day, so after one tick with the clock a year ahead it would
    wait for a year. A sleep does not depend on the clock.
    """

    def tick(self, *_: Any, **__: Any) -> float:
        for entry in self.schedule.values():
            self.apply_entry(entry, producer=self.producer)
        return min(entry.schedule.seconds for entry in self.schedule.values())
