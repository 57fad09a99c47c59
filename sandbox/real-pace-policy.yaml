# At Azure's pace the sandbox has the default policy, in enforce mode. `--policy FILE` is laid over it.
mode: enforce
