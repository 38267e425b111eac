"""Waiting for a kernel's template, and telling whether a worker has come from it."""

from kernels import until


def ready_template(kernel, *modules):
    def ready():
        spare = kernel.status()["spare"]
        return spare and spare["state"] == "ready" and set(modules) <= set(spare["modules"]) and spare["pid"]

    return until(ready, pause=1.3)


def origin(kernel):
    return kernel.status()["spare"]["worker_from"]
