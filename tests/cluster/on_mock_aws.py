"""Makes the AWS calls of `ray up`, of the autoscaler and of `ray down`, against moto. Run by test_aws.py."""

import os
from pathlib import Path
from unittest import mock

import boto3
import yaml
from moto.server import ThreadedMotoServer
from ray.autoscaler._private import commands
from ray.autoscaler._private.providers import _get_node_provider

os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:5055",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_EC2_METADATA_DISABLED="true",
    MOTO_IAM_LOAD_MANAGED_POLICIES="true",
)
ThreadedMotoServer("127.0.0.1", 5055, verbose=False).start()

with mock.patch("ray.autoscaler._private.aws.config.time"):  # Ray waits half a minute for IAM to settle
    config = commands._bootstrap_config(yaml.safe_load(Path("cluster.yaml").read_text()))
types = config["available_node_types"]
assert types["head"]["resources"]["CPU"] == 0 and "GPU" not in types["head"]["resources"]
assert types["gpu_worker"]["resources"]["GPU"] == 1 and types["gpu_worker"]["min_workers"] == 0

provider = _get_node_provider(config["provider"], config["cluster_name"])
for name, kind in (("head", "head"), ("gpu_worker", "worker")):
    provider.create_node(types[name]["node_config"], {"ray-node-type": kind, "ray-user-node-type": name}, 1)
ec2 = boto3.resource("ec2", config["provider"]["region"])
machines = list(ec2.instances.all())
assert sorted((machine.instance_type, machine.instance_lifecycle) for machine in machines) == [
    ("g5.xlarge", "spot"),
    ("m6i.xlarge", None),
]
[group] = {group for node in types.values() for group in node["node_config"]["SecurityGroupIds"]}
rules = ec2.SecurityGroup(group).ip_permissions
assert [(rule["FromPort"], rule["ToPort"]) for rule in rules if rule["IpRanges"] or rule["Ipv6Ranges"]] == [(22, 22)]

with mock.patch.object(commands, "exec_cluster"):  # the mock's machines have no SSH
    commands.teardown_cluster("cluster.yaml", True, False, None, False)
assert {machine.state["Name"] for machine in ec2.instances.all()} == {"terminated"}
