# nodemend's policy, with every key at its default. docs/policy.md has the format.
# Check a change with `nodemend policy check`.

mode: observe                 # observe: decide, record and alert. enforce: act too

health:
  checks: 2                   # consecutive scans that must see a fault
  window: 10m                 # scans further apart than this are not consecutive; keep it over scan_every
  silent_after: 10m           # neither the Lease nor the status renewed for this long
  repair_after: 5m            # a repair is due when a node has been unhealthy this long
  report_within: 2m           # for kubelets to report, after a time in which we could not see them
  never_joined_after: 15m     # a running VM without a Node is due after this long
  flapping:
    action: alert             # ignore, alert or repair
    drops: 4                  # times that a node left Ready ...
    window: 1h                # ... within this time
    ready_for: 10m            # a flapping node is cured when it stays Ready this long
  conditions:                 # any node condition; a repair drains the node first
    KernelDeadlock: {action: alert, status: "True", after: 5m}
    ReadonlyFilesystem: {action: alert, status: "True", after: 5m}
    FilesystemCorruptionProblem: {action: alert, status: "True", after: 5m, first_step: reimage}
    ContainerRuntimeProblem: {action: alert, status: "True", after: 5m}
    KubeletProblem: {action: alert, status: "True", after: 5m}
    kubernetes.azure.com/NodeHealthy: {action: alert, status: "False", after: 5m}
    GPUXIDErrors: {action: alert, status: "True", after: 5m}
    GPUMissing: {action: alert, status: "True", after: 5m}
    NVLinkStatusInactive: {action: alert, status: "True", after: 5m}
    XIDErrors: {action: alert, status: "True", after: 5m}
    XIDError: {action: alert, status: "True", after: 5m}
    IBLinkFlapping: {action: alert, status: "True", after: 5m}
    GPUClockThrottling: {action: alert, status: "True", after: 5m}
    UnhealthyNvidiaDevicePlugin: {action: alert, status: "True", after: 5m}

repair:
  ladder: [restart, reimage, redeploy]  # any order; `replace` is opt-in. Windows skips redeploy
  attempts: 3                 # for each step
  retry_after: 30s            # between a failed attempt and the next
  recover_within: 10m         # after an operation succeeds; then the repair climbs
  ready_for: 1m               # a node has recovered when it stays Ready this long
  time_limit: 1h              # no attempt starts later; time on hold does not count
  operation_timeout: 45m      # an operation that runs longer goes to a person
  unconfirmed_wait: 25m       # how long to watch a VM when it is unknown whether ARM got a call
  replace_within: 20m         # for the pool to get a new Ready node after `replace`
  drain_timeout: 10m          # a repair goes to a person if its drain moves no pod for this long
  detach_timeout: 5m          # after that drain, for the evicted pods' disks to come off the VM
  evidence_timeout: 20s       # for saving evidence; the repair then goes on without the rest
  check_every: 15s            # how often a running repair checks its node

guards:
  exempt_taints:
    - node.cloudprovider.kubernetes.io/shutdown
    - ToBeDeletedByClusterAutoscaler
  max_unhealthy: 20%          # the breaker, for each pool and each cluster; rounded up
  many_unhealthy: 10          # this many in a cluster give one summary alert, even under the breaker
  settle_for: 10m             # no repair for this long after a breaker clears or a network fault ends
  one_at_a_time_for: 30m      # after a breaker's settling time, one at a time for this long
  max_in_flight: 10%          # repairs at once in a pool; rounded up
  rate: {repairs: 10, per: 1h}       # repairs started, in each pool and each cluster
  node_rate: {repairs: 3, per: 24h}  # repairs of one machine; then it goes to a person
  drain_counts_for: 30m       # a node being drained counts as a repair in flight this long
  aks_repair_quiet: 15m       # AKS's own repair has given up when it reports nothing this long
  aks_repair_wait: 1h         # the longest that we stand back for it
  platform_wait: 30m          # the longest wait for a platform event, an update or a failed host
  shared_fault_nodes: 3       # this many cut-off nodes in one pool, subnet or zone ...
  shared_fault_within: 10m    # ... failing this close together are a network fault
  max_hold: 6h                # a running repair that is held this long goes to a person
  max_scan_age: 2m            # no attempt is made on a breaker state older than this
  vm_recheck: 2m              # a scan reads an unhealthy node's VM again; 5 times rarer if long held
  approval:
    steps: []                 # wait for `nodemend approve`; a wipe covers all that destroy as much
    local_data: true          # so do steps that would destroy a local PersistentVolume
    timeout: 1h               # unanswered, the repair goes to a person
  windows: []                 # if any, attempts are made only inside one. For example:
  #  - {days: [sat, sun], start: "22:00", end: "06:00", time_zone: Europe/Amsterdam}
  freezes: []                 # no attempt is made in one. A date as `end` includes that day:
  #  - {start: 2027-11-25, end: 2027-11-29, time_zone: America/New_York, reason: Black Friday}

drain:
  events:                     # drain or ignore
    freeze: ignore
    reboot: ignore
    redeploy: drain
    preempt: drain
    terminate: drain
  lead_time: 15m              # before the event's NotBefore
  min_grace: 30s              # a pod's grace is cut to the time left, but not below this
  min_grace_preempt: 1s
  spot_taint: true            # add remediator.kubernetes.azure.com/unschedulable to spot nodes
  max_optional: 10%           # Freeze and Reboot drains at once in a pool; rounded up
  delete_blocked_pods: false  # delete pods that a budget still blocks as the deadline nears
  delete_emptydir_data: false # a drain that we choose also evicts pods with data in an emptyDir
  job_wait: 5m                # for a running Job to finish, in a drain that we choose
  leave_load_balancers: false # take the node out of load balancers first; not for a Preempt
  load_balancer_wait: 30s     # ... and evict nothing for this long, if there is time
  own_event_within: 20m       # a Reboot or Redeploy this soon after our own call is ours
  overstay_after: 30m         # alert when an event is not over this long after its time
  stale_taint_after: 30m      # alert when AKS's taint stays on a Ready node that has no event
  check_every: 5s             # while pods are leaving
  idle_check_every: 1m        # while waiting for the event to come, or to end

workloads:
  surge: false                # start the replacement of a Deployment's or Rollout's pod first
  failover: false             # free the pods of a node whose heartbeats have stopped ...
  failover_after: 1m          # ... this long after its last one. The price: a network blip of 85 to
                              # 120 s can get the VM restarted, and a StatefulSet on it is then down
                              # for 180 to 199 s. A longer time lets longer blips pass

alerts:
  routes:                     # each channel gets the alerts of this severity and above
    - {channel: default, severity: info}

app:                          # for the whole app; no overrides
  scan_every: 30s
  inventory_every: 5m         # comparing each pool's VMs with its Nodes
  sweep_every: 2m
  alerts_every: 10s
  poll_every: 10s             # node conditions, when NODEMEND_CONDITIONS is poll
  retention: 90d
  parallel_evictions: 16      # for each cluster, in each instance of the app
  page_for: 15m               # a page about something that is over, or whose end cannot be seen
  teams:
    posts: 20                 # at most this many posts ...
    per: 5m                   # ... in this time; Teams allows 25
    digest_over: 5            # more alerts than this for one channel become one digest
    gather_for: 1m            # the longest that a digest waits for a storm to pass
    retry_after: 30s          # doubles with each failure
    give_up_after: 24h

# Overrides take any key above but `app`. Later ones win: cluster, pool, the cluster's own pool.
# pools:
#   db: {guards: {approval: {steps: [reimage, redeploy]}}}
#   gpu*: {repair: {recover_within: 20m}}
# clusters:
#   aks-shop:                 # its name, its ARM id, or a pattern: aks-prod-*
#     mode: enforce
#     pools:
#       spot: {drain: {spot_taint: false}}
