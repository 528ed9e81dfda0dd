"""Backups of a small simulated installation, one for each earlier release. Every later release must open them all.

``python -m tests.system.stored`` adds this release's, and clinic_of_0_1_0.py shows how a fuller one was made.
Never remake one of a release that anyone runs: if its test fails, a migration is wrong or missing.
"""

from pathlib import Path

STORED = Path(__file__).parent
# When a table changes, change its question here. The stored answers stay.
FACTS = {
    "people": "SELECT username, roles FROM accounts_user ORDER BY 1",
    "plans": "SELECT uid FROM plans_plan ORDER BY id",
    "logs": "SELECT format, kind, key FROM deliveries_log ORDER BY id",
    "verdicts": "SELECT verdict FROM deliveries_field ORDER BY id",
    "predictions": "SELECT rate_3_2 FROM predictions_prediction ORDER BY id",
    "measurements": "SELECT pass_rate, verdict FROM measurements_measurement ORDER BY id",
    "dose checks": "SELECT verdict FROM dose_checks_dosecheck ORDER BY id",
    "incidents": "SELECT id FROM incidents_incident ORDER BY id",
    "signatures": "SELECT name, meaning, evidence_sha256 FROM audit_signature ORDER BY id",
}
FILL = "from tests.system.stored.inside import fill; fill()"
MEANING = "from tests.system.stored.meaning import check; check()"
WALK = "from tests.system.stored.inside import walk; walk()"
