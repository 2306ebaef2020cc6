# For `jobtrail fabric diff`. A capture's file name is its device's name. * matches any part of a name or an item.
count:
  "leaf*": 2
  "sm*": 2 # the subnet manager and its standby
same: ["interface.*.link.mtu"]
devices:
  "leaf*":
    router.adaptive-routing.enable: on
    qos.roce.mode: lossless
    qos.congestion-control.*.ecn: enable
  "sm*":
    routing_engine: ar_updn
    mlnx_congestion_control: 2
    partition_config_file: /etc/opensm/partitions.conf
  sm1: { sm_priority: 15 }
  sm2: { sm_priority: 14 }
  partitions: { Default: "0x7fff, ipoib : ALL=full;" }
