"""Every id passes `spicegym check` at its defaults."""

import pytest
from every_id import EVERY_ID

from spicegym.benchmarks import check

CASES = {env_id: (env_id, arguments) for env_id, arguments in EVERY_ID.items()}
CASES["SPICE-Corpus-v0-challenger"] = ("SPICE-Corpus-v0", {"role": "challenger"})


@pytest.mark.audit
@pytest.mark.parametrize("case", CASES)
def test_the_audit_finds_nothing(case):
    env_id, arguments = CASES[case]
    audit = check(env_id, env_args=arguments)
    assert audit.passed and audit.checks["processes"].status == "passed", str(audit)
