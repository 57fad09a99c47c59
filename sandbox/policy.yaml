# The default policy with seconds for minutes, in enforce mode. `--policy FILE` is laid over it.
# A few waits are longer than that, so that a busy machine does not set them off.
mode: enforce

health:
  window: 10s
  silent_after: 30s
  repair_after: 5s
  report_within: 3s
  never_joined_after: 15s
  flapping: {window: 60s, ready_for: 10s}
  cordon: {lift_after: 10s}
  conditions:
    KernelDeadlock: {after: 5s}
    ReadonlyFilesystem: {after: 5s}
    FilesystemCorruptionProblem: {after: 5s}
    ContainerRuntimeProblem: {after: 5s}
    KubeletProblem: {after: 5s}
    kubernetes.azure.com/NodeHealthy: {after: 5s}
    GPUXIDErrors: {after: 5s}
    GPUMissing: {after: 5s}
    NVLinkStatusInactive: {after: 5s}
    XIDErrors: {after: 5s}
    XIDError: {after: 5s}
    IBLinkFlapping: {after: 5s}
    GPUClockThrottling: {after: 5s}
    UnhealthyNvidiaDevicePlugin: {after: 5s}

repair:
  retry_after: 1s
  recover_within: 10s
  ready_for: 1s
  time_limit: 120s
  operation_timeout: 45s
  unconfirmed_wait: 25s
  replace_within: 20s
  drain_timeout: 10s
  detach_timeout: 30s
  evidence_timeout: 5s
  check_every: 1s

guards:
  settle_for: 10s
  one_at_a_time_for: 30s
  rate: {per: 60s}
  node_rate: {per: 24m}
  drain_counts_for: 30s
  aks_repair_quiet: 15s
  aks_repair_wait: 60s
  platform_wait: 30s
  shared_fault_within: 10s
  max_hold: 6m
  max_scan_age: 15s
  vm_recheck: 2s
  approval: {timeout: 60s}

drain:
  lead_time: 2m  # a pod's grace is not shortened here, and a surge needs time beyond it
  min_grace: 1s
  job_wait: 5s
  load_balancer_wait: 1s
  own_event_within: 20s
  overstay_after: 30s
  stale_taint_after: 30s
  stuck_after: 8s  # kubectl retries every 5 s here too
  assist_timeout: 60s
  check_every: 1s
  idle_check_every: 1s

workloads:
  failover_after: 3s

app:
  scan_every: 1s
  inventory_every: 5s
  sweep_every: 3s
  alerts_every: 1s
  poll_every: 1s
  page_for: 15s
  teams: {per: 5s, gather_for: 5s, retry_after: 1s, give_up_after: 24m}
