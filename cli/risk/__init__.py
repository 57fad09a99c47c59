"""Works out what a drain and a dead node would do to each workload, for `nodemend risk`."""
