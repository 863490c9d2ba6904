"""Which failures of a role's model are waited out."""

import pytest

from spicegym.agents.curation.settings import DataSettings
from spicegym.agents.curation.work import Patient
from spicegym.concurrency import run_sync
from spicegym.errors import InfrastructureError
from spicegym.llm.remote.endpoint import RefusedError
from spicegym.model import Model, Reply, Request, Sampling

DOWN, FINE = InfrastructureError("It is down."), Reply("Fine.")


class Flaky(Model):
    name = "flaky"

    def __init__(self, *outcomes):
        self.left = list(outcomes)

    async def reply(self, request):
        if isinstance(outcome := self.left.pop(0), Exception):
            raise outcome
        return outcome


def ask(model):
    return run_sync(model.reply(Request([{"role": "user", "content": "Hello?"}], Sampling(), 0)))


def test_each_outage_is_waited_out_with_one_warning(caplog):
    patient = Patient(Flaky(FINE, DOWN, DOWN, FINE, DOWN, FINE), DataSettings())
    assert [ask(patient) for _ in range(3)] == [FINE] * 3 and caplog.text.count("Paused") == 2


@pytest.mark.parametrize(
    ("answers", "error", "patience"),
    [(0, DOWN, 90), (1, DOWN, 0), (1, RefusedError("No."), 90), (1, ValueError(), 90)],
)
def test_any_other_failure_is_raised_at_once(answers, error, patience, caplog):
    model = Flaky(*[FINE] * answers, error, FINE)
    patient = Patient(model, DataSettings(server_patience=patience))
    for _ in range(answers):
        ask(patient)
    with pytest.raises(type(error)):
        ask(patient)
    assert model.left == [FINE] and "Paused" not in caplog.text
