import json
import uuid
from contextlib import ExitStack, suppress

import boto3
import pytest
from botocore.config import Config

from browser import chromium
from frameworks import python_with, without_index
from programs import beside_python, free_ports, program, running
from throwaway import eventually, mock_program


class Seaweed:
    def __init__(self, folder, stack):
        master, volume, filer, s3 = free_ports(4)
        self.endpoint = f"http://127.0.0.1:{s3}"
        keys = [{"accessKey": "testkey", "secretKey": "testsecret"}]
        identities = [
            {"name": "ci", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
            {"name": "anonymous", "actions": ["Read:public"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        argv = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        argv += [f"-master.port={master}", f"-volume.port={volume}", f"-filer.port={filer}"]
        argv += ["-s3", f"-s3.port={s3}", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
        argv += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
        self.process = stack.enter_context(running(folder / "log", *argv, cwd=folder))
        config = Config(
            retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"
        )
        self.client = boto3.client("s3", endpoint_url=self.endpoint, config=config)
        eventually(self._has_buckets)

    def _has_buckets(self):
        for bucket in ("private", "public"):
            with suppress(Exception):
                self.client.create_bucket(Bucket=bucket)
        with suppress(Exception):
            return all(
                self.client.put_object(Bucket=b, Key="up", Body=b"1") for b in ("private", "public")
            )

    def store(self, bucket="private"):
        return f"s3://{bucket}/{uuid.uuid4().hex}"

    def keys(self, store):
        bucket, prefix = store.removeprefix("s3://").split("/")
        found = self.client.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", ())
        return {each["Key"].removeprefix(f"{prefix}/") for each in found}


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with ExitStack() as stack:
        yield Seaweed(tmp_path_factory.mktemp("seaweed"), stack)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture(scope="module")
def no_install(tmp_path_factory):
    """Settings with which each job gets the tests' own nox. An install would take most of its time."""
    folder = tmp_path_factory.mktemp("python")
    script = f"""
        mkdir -p "$3/bin"
        ln -s {beside_python("nox")} "$3/bin/nox"
        ln -s "$(which true)" "$3/bin/pip"
    """
    mock_program(folder, "python", script)
    return f"install = '.'\nworkflow.python = '{folder}/python'\n"


@pytest.fixture(scope="module")
def offline_torch(tmp_path_factory):
    """The variables with which a job gets PyTorch, and needs no network."""
    return without_index(python_with("torch"), tmp_path_factory.mktemp("packages"))
