"""The adapters are the only code that imports an Azure, Kubernetes or HTTP client.

They return nodemend's own models, and raise its own errors.
"""
