"""cluster.yaml against Ray's validation and a mock of AWS on loopback."""

import subprocess
import sys

import pytest
from hosts import Host, need_namespaces
from support import PROJECT

_VALIDATE = """
import os, sys, yaml
from ray.autoscaler._private.util import prepare_config, validate_config
config = prepare_config(yaml.safe_load(open(sys.argv[1])))
validate_config(config)
assert all(map(os.path.exists, config["file_mounts"].values()))
"""


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-local.yaml"])
def test_ray_accepts_the_file(name):
    # In a process of its own, since a launch refuses a Ray that was imported with its defaults.
    subprocess.run([sys.executable, "-c", _VALIDATE, name], cwd=PROJECT, check=True)


@pytest.mark.slow
def test_the_aws_calls_open_only_ssh(tmp_path):
    need_namespaces()
    with Host("laptop", tmp_path) as laptop:
        laptop.run(f"cd {PROJECT} && python tests/cluster/on_mock_aws.py")
