"""A real S3 server on loopback.

    with running_minio(folder) as server:
        env = server.new_bucket()  # MONTE_VAULT and the AWS_* variables, for `Monte(root, env)`

Or ask for the fixture `minio`, which gives one such server to every test.
"""

import contextlib
import functools
import os
import subprocess
import time
import urllib.request
import uuid

import attrs

from monte_core.api import free_port
from support.tools import program

USER, PASSWORD = "monte-test", "monte-test-password"


@attrs.frozen(slots=False)
class Minio:
    endpoint: str

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @functools.cached_property
    def files(self):
        """An s3fs client, for looking behind monte's back."""
        import s3fs

        return s3fs.S3FileSystem(
            key=USER,
            secret=PASSWORD,
            endpoint_url=self.endpoint,
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
            skip_instance_cache=True,
        )

    def new_bucket(self):
        bucket = f"monte-{uuid.uuid4().hex}"
        self.files.call_s3("create_bucket", Bucket=bucket)
        return {**self.env, "MONTE_VAULT": f"s3://{bucket}/vault"}


@contextlib.contextmanager
def running_minio(folder):
    address = f"127.0.0.1:{free_port()}"
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    argv = [program("minio"), "server", folder / "data", "--address", address, "--quiet"]
    with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until_answering(f"http://{address}/minio/health/cluster", process)
            yield Minio(f"http://{address}")
        finally:
            process.kill()


def wait_until_answering(url, process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while process.poll() is None:
        with contextlib.suppress(OSError), direct.open(url, timeout=5):
            return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} exited with code {process.returncode}")
