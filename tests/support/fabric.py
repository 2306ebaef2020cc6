"""Captures of a small fabric that match the shipped intended state."""

import json
from pathlib import Path

INTENDED = Path(__file__).parents[2] / "deploy/fabric-intended.yaml"


def captures(site, mtu=9216, engine="ar_updn"):
    leaf = {
        "router": {"adaptive-routing": {"enable": True}},
        "qos": {"roce": {"mode": "lossless"}, "congestion-control": {"tc3": {"ecn": "on"}}},
    }
    manager = [
        "# OpenSM",
        f"routing_engine {engine}",
        "mlnx_congestion_control 2",
        "partition_config_file /etc/opensm/partitions.conf",
    ]
    return [
        site.file("leaf1.json", [leaf | {"interface": {"swp1": {"link": {"mtu": 9216}}}}]),
        site.file(
            "leaf2.yaml",
            ["- header: {model: x}", "- set: " + json.dumps(leaf | {"interface": {"swp1": {"link": {"mtu": mtu}}}})],
        ),
        site.file("sm1.conf", [*manager, "sm_priority 15"]),
        site.file("sm2.conf", [*manager, "sm_priority 0xe"]),
        site.file("partitions.conf", ["Default=0x7fff, ipoib : ALL=full;"]),
    ]
