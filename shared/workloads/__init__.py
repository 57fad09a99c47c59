"""This package is the one model of a workload. It does no I/O.

Drains, surge, failover, downtime and `risk` all put their questions to it:

| Question                                             | Module                      |
|------------------------------------------------------|-----------------------------|
| Whose pod is it, and which are its peers?            | `names`, `known`            |
| May two copies run? Will a new one start beside it?  | `copies`, `surge`, `quotas` |
| What is lost if it is evicted?                       | `storage`                   |
| May it be disrupted now, together with these others? | `budgets`                   |
| Who moves it: we, or its operator?                   | `operators`                 |
| When did it have too few Ready pods?                 | `gaps`                      |
"""
