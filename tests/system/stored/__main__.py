import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from ml_engine.formats.scans import write_scans
from ml_engine.simulation.dose_case import simulate_case
from ml_engine.simulation.log_files import save
from ml_engine.simulation.scans import SimulatedLinac, Tank, profile
from qaplatform import RELEASE
from tests.simulated import fraction_of, log_of
from tests.system.installation import Installation
from tests.system.stored import FACTS, FILL, STORED

backup = Path(sys.argv[1] if sys.argv[1:] else STORED, f"{RELEASE}.tar")
case = simulate_case()
plan = case.plan
with tempfile.TemporaryDirectory() as folder, Installation(Path(folder)) as site, site.database_running():
    night, sheet = Path(folder, "night"), Path(folder, "results.csv")
    save(night, case.files | fraction_of(plan, mu_scale=1.05) | log_of(plan, day=1, dynalog=True))
    scan = profile(SimulatedLinac(), 100, 50, None, Tank(step_mm=2), np.random.default_rng(0), axis="inline")
    save(tank := Path(folder, "tank"), {"profile.mcc": write_scans([scan], "mcc")})
    sheet.write_text(f"Plan UID,Date,Criteria,Pass rate\n{plan.uid},2026-03-01,3%/2mm,98.5\n")
    site.hold("small models only")  # or each release would add a copy of the dose model to the repository
    site.run("ingest", night, "--machine", "Linac 1")
    site.run("import_results", sheet)
    site.run("shell", "-c", FILL)
    site.run("ingest", tank, "--machine", "Linac 1")
    site.run("backup", backup)
    facts = {name: site.sql(query) for name, query in FACTS.items()}
assert all(facts.values()), facts
backup.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
print(f"Wrote {backup} and its facts.")
