"""The parts that recovery is made of. Whole commands meet real faults in `tests/faults`."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genicon_models import InputError
from pipeline import simulate, train
from pipeline.registry.client import open_client
from pipeline.registry.registration import register
from pipeline.registry.tracking import tracked
from pipeline.runtime import claims
from pipeline.runtime.backlog import backlog
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.home import Home
from pipeline.runtime.outages import Patience
from pipeline.runtime.storage import names_in, read_bytes, remove, sizes_under, write_bytes, writing
from pipeline.sampling import drafts
from pipeline.sampling.output import FILES, METRICS, REPORT
from pipeline.store import layout
from pipeline.training import loop
from pipeline.training.checkpoints import Checkpoints
from pipeline.training.job import Tick
from tests.helpers import make_job, process_group
from tests.test_store import DAMAGES


@pytest.fixture(params=["path", "url"])
def folder(request, tmp_path):
    return str(tmp_path / "a [b] *") if request.param == "path" else f"memory://{tmp_path}"


def test_files_are_listed_measured_and_removed(folder):
    for name in ("a/b", "a/c/d", "ab"):
        write_bytes(f"{folder}/{name}", name.encode())
    assert (names_in(folder), sizes_under(f"{folder}/a")) == (["a", "ab"], {"b": 3, "c/d": 5})
    remove(f"{folder}/a")
    assert (sizes_under(folder), read_bytes(f"{folder}/a/b"), names_in(f"{folder}/ab")) == ({"ab": 2}, None, [])


def test_an_interrupted_write_leaves_the_earlier_file(folder):
    def interrupted():
        with writing(f"{folder}/file") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    write_bytes(f"{folder}/file", b"earlier")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (names_in(folder), read_bytes(f"{folder}/file")) == (["file"], b"earlier")


def test_only_one_holds_a_claim_at_a_time(tmp_path):
    def add_one(_):
        with claims.claimed(f"{tmp_path}/lock", "the count"):
            count = int(read_bytes(f"{tmp_path}/count") or 0)
            write_bytes(f"{tmp_path}/count", b"%d" % (count + 1), durable=False)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"count": "200"}


def test_the_lease_of_a_dead_holder_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.02)
    write_bytes(lease := f"memory://{tmp_path}/lease", b"killed")
    with claims.claimed(lease, "it"):
        assert read_bytes(lease) not in (b"killed", None)


def test_a_server_is_waited_for_only_once_it_has_answered():
    patience = Patience(minutes=0.001)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = server.getsockname()

        def ask():
            return patience.ask("it", lambda: socket.create_connection(address).close(), lambda error: False, "Mend.")

        with pytest.raises(InputError, match="Mend"):
            ask()
        patience.take_over(0.001)
        with pytest.raises(StageFailedError, match="did not answer"):
            ask()
        patience.take_over(1)
        threading.Timer(0.1, server.listen).start()
        ask()


@given(st.lists(st.integers()))
def test_a_backlog_writes_everything_in_order(items):
    written = []
    with backlog(written.extend) as hand_over:
        for item in items:
            hand_over(item)
    assert written == items


def test_a_backlog_does_not_swallow_an_error(tmp_path):
    with pytest.raises(IsADirectoryError), backlog(lambda _: tmp_path.write_text("")) as hand_over:
        hand_over(1)


@pytest.mark.parametrize("damage", DAMAGES)
def test_train_names_a_damaged_shard_before_it_starts(tmp_path, damage, monkeypatch, capsys):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1)
    home = ["--home", str(tmp_path)]
    assert simulate.COMMAND.main(["poisson_noisy", "--operators", "1500", *home]) == 0
    damage(shard := tmp_path / "stores" / "poisson_noisy.zarr" / "k" / "c.10.0.0")
    assert train.COMMAND.main(home) == 2
    assert str(shard) in capsys.readouterr().err
    assert names_in(str(tmp_path)) == ["stores"]


def test_a_password_in_an_address_is_refused_and_not_repeated(capsys):
    assert simulate.COMMAND.main(["poisson_noisy", "--home", "sftp://me:hunter2@host/genicon"]) == 2
    assert "hunter2" not in capsys.readouterr().err


@pytest.fixture(scope="module")
def saved(poisson_store, tmp_path_factory):
    """A checkpoint after each of three steps."""
    with process_group(tmp_path_factory.mktemp("group")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "TICK_SECONDS", 0)
        patch.setattr(loop, "CHECKPOINT_SECONDS", (0, 0))
        rank, saved = loop.Rank(make_job(poisson_store, steps=3, batch=8, width=32, depth=1), torch.device("cpu")), []
        rank.train(lambda tick: None, lambda: saved.append(rank.save()))
    return saved


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["model.safetensors", "optimiser.pt"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(saved, tmp_path, name, damage):
    checkpoints = Checkpoints(str(tmp_path))
    for checkpoint in saved:
        checkpoints.save(checkpoint)
    assert list(checkpoints.written().values()) == [3, 2]
    assert checkpoints.latest() == saved[2]
    damage(Path(next(iter(checkpoints.written())), name))
    assert Tick.of(checkpoints.latest()).step == 2


def test_a_stall_does_not_use_up_the_minutes(poisson_store, tmp_path, monkeypatch):
    """By a clock that jumps an hour at the third step."""
    readings = iter([0, 0.1, 0.2, *(3600 + 0.1 * step for step in range(1000))])
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": readings.__next__}))
    with process_group(tmp_path):
        rank = loop.Rank(make_job(poisson_store, minutes=0.1, batch=8, width=32, depth=1), torch.device("cpu"))
        rank.train(lambda tick: None, lambda: None)
    assert rank.tick.step == pytest.approx(3 + (6 - 3.2) / 0.1, abs=1)


def test_an_interrupted_registration_is_completed_and_not_repeated(tmp_path, rig_model):
    home, card = Home(str(tmp_path)), {"name": "rig", "description": "", "recipe": "r"}
    client, obstacle = open_client(home), tmp_path / "models"
    obstacle.write_text("")
    with pytest.raises(NotADirectoryError), tracked(client, home, "rig", "key", {}) as run:
        register(run, home, rig_model.model, card, "same", 0.1)
    assert not client.search_model_versions("tags.recipe = 'r'")
    obstacle.unlink()
    with tracked(client, home, "rig", "key", {}) as again:
        registered = register(again, home, rig_model.model, card, "same", 0.1)
    assert (again.id, registered.version, registered.champion) == (run.id, "1", "1")
    assert len(client.search_model_versions("tags.recipe = 'r'")) == 1


@pytest.mark.parametrize("moved", range(len(FILES)))
def test_results_that_are_stopped_as_they_appear_do_not_look_whole(folder, moved, monkeypatch):
    def publish(text, moves):
        left, move = iter(range(moves)), drafts.move
        with monkeypatch.context() as patch:
            patch.setattr(drafts, "move", lambda *paths: move(*paths) if next(left, None) is not None else 1 / 0)
            drafts.require_replaceable(folder, FILES)
            with drafts.drafted(folder, FILES) as draft:
                for name in FILES:
                    (draft / name).write_text(f'{{"genicon": "{text}"}}')

    publish("old", len(FILES))
    with pytest.raises(ZeroDivisionError):
        publish("new", moved)
    there = set(names_in(folder)) & set(FILES)
    assert REPORT not in there
    assert METRICS not in there or there == set(FILES) - {REPORT}
    assert all(b"new" in read_bytes(f"{folder}/{name}") for name in there)
    publish("newest", len(FILES))
    assert names_in(folder) == sorted(FILES)
