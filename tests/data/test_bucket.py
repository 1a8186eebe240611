"""Data in an object store: a mock of S3 on this machine."""

import json

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support import run_lesion


@pytest.mark.slow
def test_a_bucket_reads_as_its_folder_does(unseen):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client("s3", "us-east-1", endpoint_url=address, aws_access_key_id="a", aws_secret_access_key="b")
        client.create_bucket(Bucket="data")
        for path in unseen.rglob("*.*"):
            client.put_object(Bucket="data", Key=f"unseen/{path.relative_to(unseen)}", Body=path.read_bytes())
        env = {"AWS_ENDPOINT_URL": address, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        env["AWS_REGION"] = "us-east-1"
        remote = json.loads(run_lesion("inspect", "s3://data/unseen", "--json", "--duplicates", env=env).stdout)
    finally:
        server.stop()
    local = json.loads(run_lesion("inspect", unseen, "--json", "--duplicates").stdout)
    assert remote["images"] == remote["masks"] == 48
    assert remote | {"tables": None} == local | {"tables": None}
