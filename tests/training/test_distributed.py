"""Training and inference on a real local Ray, against one process."""

import ipaddress
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import ray.data
from processes import run_python

import samediff
from samediff import SameDiff, loss, nn
from samediff.training import Adam, Checkpoints, EarlyStopping, Listener, Metric, start_ray
from samediff.training.distributed import cluster, driver, predictor, ray_internals, worker_group
from samediff.training.evaluation import Evaluation

pytestmark = pytest.mark.xdist_group("ray")

STORE_BYTES = 100 * 2**20
OPTIONS = {"loss": "loss", "updater": Adam(0.01), "epochs": 2, "batch_size": 9, "seed": 0}


@pytest.fixture(autouse=True, scope="module")
def local_ray():
    with pytest.MonkeyPatch.context() as patch:
        # An address that was left in the environment is not joined.
        patch.setenv("RAY_ADDRESS", "127.0.0.1:1")
        start_ray(num_cpus=3, num_gpus=0, object_store_memory=STORE_BYTES)
    yield
    ray.shutdown()


@pytest.fixture
def groups(monkeypatch):
    """Each set of workers that is started."""
    started = []

    class Recorded(worker_group.WorkerGroup):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            started.append(self)

    monkeypatch.setattr(driver, "WorkerGroup", Recorded)
    return started


def model(features=8, activation=nn.relu):
    """A classifier whose gradients are large enough to be summed by reduce-scatter."""
    sd, rng = SameDiff(), np.random.default_rng(0)
    x, y = sd.placeholder("x", "float32", ("n", features)), sd.placeholder("y", "int64", ("n",))
    hidden = activation(x @ sd.var("w", rng.normal(size=(features, 1000)) / features, "float32"))
    logits = nn.dropout(hidden, 0.2) @ sd.var("v", rng.normal(size=(1000, 3)) / 30, "float32")
    loss.sparse_softmax_cross_entropy(logits.rename("logits"), y).mean().rename("loss")
    return sd


def examples(rows=37, features=8):
    """Training data. In batches of 9, the last batch has one row."""
    rng = np.random.default_rng(1)
    return {"x": rng.normal(size=(rows, features)).astype("f4"), "y": rng.integers(0, 3, rows)}


def dataset_of(data, blocks):
    def block(batch):
        # The first block is ready last, and must still come first.
        time.sleep(0.5 * (batch["id"][0] == 0))
        return {name: x[batch["id"]] for name, x in data.items()} | {"unused": batch["id"]}

    numbers = ray.data.range(len(data["y"]), override_num_blocks=blocks)
    return numbers.map_batches(block, num_cpus=0.5)


def assert_same_state(sd, expected, tolerance=1e-5):
    assert (sd.iteration, sd.epoch) == (expected.iteration, expected.epoch)
    for x in expected.variables(kind="variable"):
        np.testing.assert_allclose(sd[x.name].value, x.value, rtol=0, atol=tolerance)
        for key, state in expected.updater_state(x).items():
            np.testing.assert_allclose(sd.updater_state(x.name)[key], state, 0, tolerance)


class After(Listener):
    """Calls `actions[n]` after iteration n."""

    def __init__(self, actions):
        self._actions = actions

    def on_iteration_end(self, run, loss, values):
        self._actions.get(run.iteration, lambda: None)()


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A run of two workers and one of one process, each with its history and checkpoints."""
    runs = []
    for workers in (2, None):
        sd, folder = model(), tmp_path_factory.mktemp("checkpoints")
        history = sd.fit(
            examples(),
            **OPTIONS,
            validation_data=examples(11),
            metrics=Metric(Evaluation(), "logits", "y"),
            listeners=[Checkpoints(folder, every_iterations=3), EarlyStopping()],
            workers=workers,
        )
        runs.append((sd, history, folder))
    return runs


def test_two_workers_match_one_process(baseline):
    (sd, history, _), (expected, wanted, _) = baseline
    assert_same_state(sd, expected)
    assert history.trained_parameters == wanted.trained_parameters
    for epoch, other in zip(history.epochs, wanted.epochs, strict=True):
        assert epoch.scores == pytest.approx(other.scores, abs=1e-5)


def test_one_process_resumes_from_a_checkpoint_of_workers(baseline):
    (_, _, folder), (expected, _, _) = baseline
    resumed = samediff.load(folder / "checkpoint-000001.samediff")
    resumed.fit(examples(), resume=True)
    assert_same_state(resumed, expected)


def die_in_the_next_all_reduce(actor):
    def arm(worker):
        send = worker._exchange._send

        def send_and_die(*arguments):
            send(*arguments)
            os._exit(1)

        worker._exchange._send = send_and_die

    ray.get(actor.__ray_call__.remote(arm))


@pytest.mark.sampled(0)
def test_lost_workers_are_replaced(baseline, groups):
    sd = model()
    actions = {
        2: lambda: ray.kill(groups[-1].actors[1]),
        3: lambda: sd["w"].value,  # a snapshot
        6: lambda: die_in_the_next_all_reduce(groups[-1].actors[0]),
        10: lambda: list(map(ray.kill, groups[-1].actors)),
    }
    sd.fit(examples(), **OPTIONS, listeners=After(actions), workers=2)
    assert len(groups) >= 3
    assert_same_state(sd, baseline[0][0], tolerance=0)


@pytest.mark.sampled(0)
def test_workers_that_keep_dying_leave_a_run_that_resumes(baseline, groups, monkeypatch, tmp_path):
    fuse, driver_id = tmp_path / "fuse", os.getpid()

    @samediff.op("fatal_relu", result_type=lambda x: x, gradient=lambda g, out, x: g * (x > 0))
    def fatal_relu(x):
        if fuse.exists() and os.getpid() != driver_id:
            os._exit(1)
        return np.maximum(x, 0)

    monkeypatch.setattr(driver, "RETRIES", 1)
    sd = model(activation=fatal_relu)
    saboteur = After({2: lambda: sd["w"].value, 4: fuse.touch})
    with (
        pytest.warns(UserWarning, match="'fatal_relu' may mix the rows"),
        pytest.raises(samediff.ClusterError, match="lost 2 times in a row"),
    ):
        sd.fit(examples(), **OPTIONS, listeners=saboteur, workers=2, backend="reference")
    assert (len(groups), sd.iteration) == (2, 2)
    sd.fit(examples(), resume=True)
    assert_same_state(sd, baseline[1][0])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [("x", np.inf, samediff.NonFiniteError), ("y", 3, samediff.OutOfRangeError)],
)
@pytest.mark.sampled(0)
def test_a_step_that_fails_in_one_shard_changes_nothing(name, value, error):
    batches = [examples(6), examples(7), examples(8)]
    batches[-1][name][-1] = value
    sd, expected, options = model(), model(), {"loss": "loss", "updater": Adam(0.01), "seed": 0}
    with pytest.raises(error, match=r"at .*test_distributed\.py"):
        sd.fit(batches, **options, workers=2, backend="reference")
    with pytest.raises(error):
        expected.fit(batches, **options)
    assert sd.iteration == 2
    assert_same_state(sd, expected)


def test_listeners_change_the_graph_and_ctrl_c_ends_a_whole_step(monkeypatch):
    def run(workers):
        sd = model()

        def halve():
            sd["v"].value = sd["v"].value / 2

        def press():
            work = worker_group.WorkerGroup.work
            monkeypatch.setattr(
                worker_group.WorkerGroup,
                "work",
                lambda *x: (signal.raise_signal(signal.SIGINT), work(*x))[1],
            )

        last = {7: press} if workers else {8: lambda: signal.raise_signal(signal.SIGINT)}
        listener = After({2: halve, 4: lambda: sd.convert_to_constants(["w"])} | last)
        with pytest.raises(KeyboardInterrupt):
            sd.fit(examples(), **OPTIONS, listeners=listener, workers=workers, backend="reference")
        return sd

    assert_same_state(run(2), run(None))


class Traffic(Listener):
    """The bytes that this process gives to Ray or takes from it, in each step."""

    def __init__(self, monkeypatch):
        self.steps, self._bytes = [], 0
        context = ray._private.serialization.SerializationContext
        pack, unpack = context.serialize, context.deserialize_objects

        def packed(*arguments, **options):
            result = pack(*arguments, **options)
            self._bytes += result.total_bytes
            return result

        def unpacked(context, objects, *arguments, **options):
            self._bytes += sum(memoryview(x[0]).nbytes for x in objects if x[0] is not None)
            return unpack(context, objects, *arguments, **options)

        monkeypatch.setattr(context, "serialize", packed)
        monkeypatch.setattr(context, "deserialize_objects", unpacked)

    def on_iteration_end(self, run, loss, values):
        self.steps.append(self._bytes)
        self._bytes = 0


@pytest.mark.parametrize("workers", [2, 3])
@pytest.mark.sampled(0)
def test_a_dataset_trains_without_passing_through_the_driver(workers, monkeypatch):
    data, sd, expected = examples(1300, 400), model(400), model(400)
    options = OPTIONS | {"epochs": 1, "batch_size": 81, "updater": Adam(1e-3, epsilon=1e-4)}
    traffic = Traffic(monkeypatch)
    monkeypatch.setattr(driver, "_SNAPSHOT_SECONDS", np.inf)
    sd.fit(dataset_of(data, 3), **options, listeners=traffic, workers=workers, backend="reference")
    expected.fit(data, **options, shuffle=False)
    assert_same_state(sd, expected)
    # A batch has 130 kB, and the weights 1.6 MB. What is left is a request and a report for each.
    assert 0 < np.median(traffic.steps) < 2000 * workers
    assert np.mean(traffic.steps[1:]) < 30_000


def test_one_process_reads_a_dataset_of_lists():
    data, sd, expected = examples(), model(), model()
    rows = [{"x": x.tolist(), "y": int(y)} for x, y in zip(*data.values(), strict=True)]
    dataset = ray.data.from_items(rows, override_num_blocks=9)
    history = sd.fit(lambda epoch: dataset, **OPTIONS, validation_data=dataset)
    wanted = expected.fit(data, **OPTIONS, shuffle=False, validation_data=data)
    assert_same_state(sd, expected, tolerance=0)
    assert history.validation_losses == wanted.validation_losses


@pytest.mark.sampled(0)
def test_inference_streams_and_compiles_once(monkeypatch, tmp_path):
    class Counting(predictor.Predictor):
        def __call__(self, batch):
            results = super().__call__(batch)
            cached = self._graph.compiled[samediff.Function]._entries.values()
            compilations = sum(function.compilations for function, _ in cached)
            stats = os.getpid(), compilations, samediff.get_num_threads()
            return results | {"stats": np.tile(stats, (len(batch["id"]), 1))}

    def rows(batch):
        (tmp_path / str(batch["id"][0])).touch()
        return {"id": batch["id"], "x": np.repeat(batch["id"][:, None], 1024, 1).astype("f4")}

    monkeypatch.setattr(predictor, "Predictor", Counting)
    sd, count, blocks = SameDiff(), 3 * STORE_BYTES // 4096, 75
    (sd.placeholder("x", "float32", ("n", 1024)) * sd.var("w", np.float32(2))).rename("y")
    dataset = ray.data.range(count, override_num_blocks=blocks).map_batches(rows)
    mapped = sd.map_dataset(dataset, "y", keep="id", batch_size=300, workers=2)
    seen, stats, ahead = [], set(), 0
    for batch in mapped.iter_batches(batch_size=None):
        assert (batch["y"] == 2 * batch["id"][:, None]).all()
        seen += batch["id"].tolist()
        stats |= set(map(tuple, batch["stats"].tolist()))
        ahead = max(ahead, len(list(tmp_path.iterdir())) / blocks - len(seen) / count)
    assert sorted(seen) == list(range(count))
    assert len(stats) <= 2
    assert {each[1:] for each in stats} == {(1, 1)}
    assert ahead < 0.5


def test_ray_listens_on_loopback_only_and_reports_nothing():
    import psutil  # Ray's own copy

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets, commands = [], []
    for process in processes:
        try:
            commands += process.cmdline()
            sockets += process.net_connections("inet")
        except psutil.NoSuchProcess:
            continue
    assert sum(x.status == psutil.CONN_LISTEN for x in sockets) >= 3
    for end in (end for x in sockets for end in (x.laddr, x.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    # That process is the one that asks for cloud metadata and sends reports.
    assert not any(word.endswith("dashboard.py") for word in commands)
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


@pytest.mark.sampled(0)
def test_the_command_line_joins_a_cluster(tmp_path):
    data, source, target = examples(), tmp_path / "m.samediff", tmp_path / "trained.samediff"
    model().save(source)
    np.savez(tmp_path / "data.npz", **data)
    words = ["samediff", "train", source, tmp_path / "data.npz", "--loss", "loss", "-o", target]
    words += ["--epochs", "2", "--batch-size", "9", "--learning-rate", "0.01"]
    words += ["--workers", "1", "--address", ray.get_runtime_context().gcs_address]
    code = f"import sys, samediff.cli; sys.argv = {list(map(str, words))}; samediff.cli.main()"
    jobs = len(ray._private.state.jobs())
    # The variable stops Ray from looking for an address other than the loopback one.
    run_python(code, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0)
    expected = model()
    expected.fit(data, **OPTIONS)
    assert_same_state(samediff.load(target), expected)
    assert len(ray._private.state.jobs()) == jobs + 1


@pytest.mark.parametrize(
    ("workers", "reads", "cpus"), [(1, False, 3), (1, True, 2), (2, False, 1), (3, True, 0)]
)
def test_workers_share_the_cpus(workers, reads, cpus):
    resources = cluster.worker_resources(workers, None, "cpu", reads=reads)
    assert (resources.cpus, resources.threads) == (cpus, max(cpus, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be an integer of at least 1"),
        ({"address": "auto"}, "pass workers= too"),
        ({"workers": 2, "address": "127.0.0.1:1"}, "already uses the Ray at"),
        ({"workers": 2, "address": "ray://127.0.0.1:1"}, "Ray Client"),
        ({"workers": 2, "cpus_per_worker": 2}, "need 4, but Ray has 3"),
        ({"workers": 2, "backend": "cuda"}, "need a GPU each, but Ray has 0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        model().fit(examples(), **OPTIONS, **options)


def test_bad_datasets():
    dataset = ray.data.from_items([{"z": 1}])
    with pytest.raises(samediff.ArgumentError, match="needs a batch_size"):
        model().fit(dataset, loss="loss", updater=Adam())
    with pytest.raises(samediff.FeedError, match=r"columns are \['z'\]"):
        model().fit(dataset, **OPTIONS)
    with pytest.raises(samediff.ArgumentError, match="takes a Ray Dataset"):
        model().map_dataset(examples())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(samediff.UnsupportedError, match=r"pip install 'samediff\[ray\]'"):
        model().fit(examples(), **OPTIONS, workers=2)


def test_workers_apply_a_short_last_accumulation_and_keep_another_threads_assignment():
    def trained(workers):
        sd, copies = model(), []

        def interfere():
            with ThreadPoolExecutor(1) as thread:
                copies.append(thread.submit(sd.copy).result())
                thread.submit(setattr, sd["v"], "value", np.zeros((1000, 3))).result()

        sd.fit(
            examples(), **OPTIONS, accumulate=2, workers=workers, listeners=After({3: interfere})
        )
        return sd, *copies

    for sd, expected in zip(trained(2), trained(None), strict=True):
        assert_same_state(sd, expected)


@pytest.mark.parametrize(
    ("address", "is_own", "is_refused"),
    [
        ("192.0.2.1:6379", True, True),
        ("127.0.0.1:6379", True, False),
        ("192.0.2.1:1", False, False),
    ],
)
def test_a_ray_that_a_dataset_started_on_the_network_is_refused(
    address, is_own, is_refused, monkeypatch
):
    """Only what Ray reports is changed: nothing listens at the address, or is sent to it."""
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(gcs_address=address))
    monkeypatch.setattr(ray._private.worker._global_node, "head", is_own)
    monkeypatch.setattr(cluster, "_requested_addresses", {})
    if is_refused:
        with pytest.raises(samediff.ClusterError, match=r"listens on the network.*start_ray\(\)"):
            model().fit(examples(), **OPTIONS, workers=2)
        start_ray("auto")
    start_ray()


@pytest.mark.parametrize(
    "name",
    ["ray._private.ray_constants.ENABLE_RAY_CLUSTER", "ray._private.node.Node.start_api_server"],
)
def test_ray_is_not_started_if_a_private_switch_has_gone(name, monkeypatch):
    monkeypatch.delattr(name)
    with pytest.raises(samediff.UnsupportedError, match="cannot be kept to this machine"):
        ray_internals.loopback_only().__enter__()


def test_a_dataset_without_the_private_block_iterator_is_refused(monkeypatch):
    monkeypatch.delattr(ray.data.Dataset, "iter_internal_ref_bundles")
    with pytest.raises(samediff.UnsupportedError, match="cannot list a Dataset's blocks"):
        next(ray_internals.ordered_blocks(ray.data.range(1)))
