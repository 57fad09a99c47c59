"""A local AKS to run the app against. Never deployed."""

from sandbox.box import Sandbox
from sandbox.client import Client, wait_for
from sandbox.errors import SandboxError, SandboxFailure
from sandbox.layout import DEFAULT_POOLS, Cluster, Pool
from sandbox.pace import AZURE_PACE, Pace
from sandbox.plan import Flex

__all__ = [
    "AZURE_PACE",
    "DEFAULT_POOLS",
    "Client",
    "Cluster",
    "Flex",
    "Pace",
    "Pool",
    "Sandbox",
    "SandboxError",
    "SandboxFailure",
    "wait_for",
]
