from tests.helpers import ROOT
from tests.watching import LOOPBACK


def test_the_script_runs_a_command_on_its_cluster_and_keeps_the_data(user):
    line = f"python {ROOT}/cluster/local.py --nodes 1 -- python -m pipeline.simulate conf/ode.yaml --operators 40"
    first = user.run(line)
    assert "s3://genicon/home/stores/ode.zarr" in first.err
    assert set() < first.addresses <= LOOPBACK
    assert "nothing was simulated" in user.run(line).err
    assert [path.name for path in user.work.iterdir()] == ["genicon_stack"]
