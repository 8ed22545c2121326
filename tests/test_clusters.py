"""The same pipeline on a Dask cluster and in an S3 bucket, both real and both on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import fsspec
import pytest
from distributed import get_task_stream

from datasets_spec import DamagedStoreError, NoisydtError, open_store
from datasets_spec.errors import BadShardError
from noisydt import build_dataset, train
from tests.conftest import TINY
from tests.stores import COMMAND, REPOSITORY, assert_same_arrays
from tests.test_commands import invoke

KEY, SECRET = "test-access-key", "test-secret-key"


def on(cluster):
    return ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler.address}"]


def test_dask_gives_the_same_arrays_and_both_workers_work(build, cluster, shards, tmp_path):
    with get_task_stream(cluster) as stream:
        spread = build("speckle", 0.6, source=shards, beam=on(cluster))
    assert len({task["worker"] for task in stream.data if "dofn" in str(task["key"])}) == 2
    assert_same_arrays(spread, build("speckle", 0.6, source=shards, store=tmp_path / "local"))


def test_a_workers_error_arrives_as_one_message(build, cluster, real_sample):
    with pytest.raises(BadShardError, match=r"^\S+ has action 8, .*set\.$"):
        build(game="Pong", source=shutil.copytree(real_sample / "Asterix", "in"), beam=on(cluster))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--runer=DaskRunner", "no option --runer"),
        ("--runner=Nonesuch", "Beam cannot start"),
        ("runner=DaskRunner", "--name=value"),
        ("--direct_num_workers=abc", "invalid int"),
        ("--direct_num_workers=-1", "no option"),
    ],
)
def test_beams_options_are_checked(build, tmp_path, flag, message):
    with pytest.raises(NoisydtError, match=message):
        build(beam=[flag])
    assert not list(tmp_path.glob("stores/*"))


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    weed = shutil.which("weed", path=f"{REPOSITORY}/.venv-tools/bin:{os.environ['PATH']}")
    if not weed:
        pytest.skip("SeaweedFS is not installed: see docs/development.md")
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "lab", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    with ExitStack() as held:
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        ports = {
            n: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for n in names
        }
    command = [
        weed,
        "server",
        "-s3",
        "-s3.config=s3.json",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        try:
            for _ in range(300):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.2)
            files = fsspec.filesystem("s3", use_listings_cache=False)
            files.mkdir("lab")
            yield files
        finally:
            server.kill()


def test_a_bucket_as_source_and_store(build, bucket, source, tmp_path, capfd):
    bucket.put(f"{source}/", "lab/shards/", recursive=True)
    request = {"source": "s3://lab/shards/", "store": "s3://lab/my stores", "steps": "all"}
    (store,) = build_dataset("Breakout", "speckle", 0.6, **request)
    assert build_dataset("Breakout", "speckle", 0.6, **request | {"source": source}) == [store]
    assert_same_arrays(store, build("speckle", 0.6))
    assert not [path for path in bucket.find("lab/my stores") if "/." in path]
    assert [row["path"] for row in json.loads(invoke("ls", request["store"], "--json").stdout)][
        1:
    ] == [store]

    run = train(store, max_steps=2, settings=TINY)
    written = [file.read_bytes() for file in run.rglob("*") if file.is_file()]
    written += [bucket.cat_file(f"{store}/zarr.json"), str(capfd.readouterr()).encode()]
    assert not any(secret.encode() in data for secret in (KEY, SECRET) for data in written)

    bucket.rm(f"{store}/data/frames/c.1.0.0")
    with pytest.raises(DamagedStoreError, match="missing"):
        open_store(store).load()
    assert invoke("verify", store).exit_code == 1 and invoke("rm", store).exit_code == 0
    assert bucket.du(store) == 0 and invoke("verify", request["store"]).exit_code == 0


def test_kills_and_colleagues_in_a_bucket(bucket, shards):
    request = [
        "--game=Breakout",
        "--noise=shot",
        "--ratio=0.5",
        "--steps=all",
        f"--source={shards}",
    ]
    command = [*COMMAND, "dataset", *request, "--store=s3://lab/busy"]
    with subprocess.Popen(command) as killed:
        while killed.poll() is None and not bucket.glob(
            "lab/busy/*/*/shot-0.5.zarr/data/actions/*"
        ):
            time.sleep(0.01)
        killed.kill()
    assert [row["noise"] for row in json.loads(invoke("ls", "s3://lab/busy", "--json").stdout)] == [
        "clean"
    ]
    builders = [subprocess.Popen(command) for _ in range(3)]
    assert [builder.wait() for builder in builders] == [0] * 3
    assert "2 store(s) intact" in invoke("verify", "s3://lab/busy").stdout
    assert not [path for path in bucket.find("lab/busy") if "/." in path]


def test_sample_data_in_a_bucket(bucket):
    (store,) = build_dataset("Breakout", source="sample", store="s3://lab/sample", steps=200)
    assert len(open_store(store).load()) >= 200


def test_wrong_credentials_get_one_error_that_does_not_repeat_them(bucket, source):
    request = [*COMMAND, "dataset", "--game=Breakout", f"--source={source}", "--steps=all"]
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    for store in ("s3://lab/x", "s3://me:hunter2@lab/x"):
        done = subprocess.run(
            [*request, f"--store={store}"], env=wrong, capture_output=True, text=True
        )
        assert done.returncode == 1 and "credentials" in done.stderr.splitlines()[-1]
        assert "hunter2" not in done.stderr and "Traceback" not in done.stderr
