"""Two hosts, `near` and `far`: network namespaces that are joined to each other and to nothing else.

gateway-provisioners listens on the first address that it finds, its kernels listen on all addresses, and
it reads keys from ~/.ssh. So both sides run only in here, with a home and a hosts file of their own.
"""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import kernelspecs
from kernels import Kernel, until

NEAR, FAR = "192.0.2.1", "192.0.2.2"
SSHD = "/usr/sbin/sshd"


def missing():
    """Why this machine cannot have two hosts, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    lacking = [name for name in ("ip", "unshare", "scp", "ssh-keygen", SSHD) if not shutil.which(name)]
    lacking += [name for name in ("gateway_provisioners",) if not importlib.util.find_spec(name)]
    return f"not installed: {', '.join(lacking)}" if lacking else None


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL)


class TwoHosts:
    """The kernelspec `far` starts a kernel over SSH, which sees neither near's files nor its processes."""

    def __init__(self, folder):
        self.folder, self.near_files, self.far_files = folder, folder / "near", folder / "far"
        self.notebook_folder, self._keys = self.near_files / "notebook", self.near_files / ".ssh"
        self._namespaces = {side: f"devwidget-{os.urandom(4).hex()}-{side}" for side in ("near", "far")}

    def __enter__(self):
        with contextlib.ExitStack() as self._cleanup:
            for folder in (self.notebook_folder, self._keys, self.far_files):
                folder.mkdir(parents=True)
            self._join()
            self._start_sshd()
            self._install_kernelspec()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def _ip(self, side, *words):
        run("ip", "-n", self._namespaces[side], *words)

    def _join(self):
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{NEAR} near\n{FAR} far\n")
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        for namespace in self._namespaces.values():
            run("ip", "netns", "add", namespace)
            self._cleanup.callback(run, "ip", "netns", "delete", namespace)
        self._ip(
            "near", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", self._namespaces["far"]
        )
        for side, address in (("near", NEAR), ("far", FAR)):
            self._ip(side, "address", "add", f"{address}/30", "dev", "wire")
            self._ip(side, "link", "set", "wire", "up")
            self._ip(side, "link", "set", "lo", "up")

    def on(self, side, *isolation, setup="true"):
        """The words that make the command after them run on that side."""
        script = (
            f'hostname {side} && mount --bind "$0/hosts" /etc/hosts && '
            f'mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && {setup} && exec "$@"'
        )
        enter = ["ip", "netns", "exec", self._namespaces[side], "unshare", "--mount", "--uts", *isolation]
        return [*enter, "sh", "-c", script, str(self.folder)]

    def _start_sshd(self):
        host_key, user_key = self.far_files / "host_key", self._keys / "id_ed25519"
        for key in (host_key, user_key):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        shutil.copy(f"{user_key}.pub", self.far_files / "authorized_keys")
        (self._keys / "known_hosts").write_text(f"{FAR} {Path(f'{host_key}.pub').read_text()}")
        settings = {
            "ListenAddress": FAR,
            "HostKey": host_key,
            "AuthorizedKeysFile": self.far_files / "authorized_keys",
            "AuthenticationMethods": "publickey",
            "PidFile": "none",
            "SetEnv": f"HOME={self.far_files} TMPDIR={self.far_files} TPU_SKIP_MDS_QUERY=1",
            "Subsystem": "sftp internal-sftp",
            **dict.fromkeys(("StrictModes", "UsePAM", "UseDNS", "PermitUserRC"), "no"),
        }
        config, log = self.far_files / "sshd_config", self.far_files / "sshd.log"
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        log.touch()
        # As the first process of its namespace, sshd takes every kernel with it when it ends.
        isolated = self.on(
            "far",
            *("--pid", "--fork", "--kill-child", "--mount-proc"),
            setup='mount -t tmpfs none "$0/near" && mount -t tmpfs none /run && mkdir -m 755 /run/sshd',
        )
        self._sshd = subprocess.Popen([*isolated, SSHD, "-D", "-f", config, "-E", log])
        self._cleanup.callback(self._sshd.wait)
        self._cleanup.callback(self._sshd.kill)
        until(lambda: "Server listening" in log.read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, log.read_text()

    def _install_kernelspec(self):
        launchers = Path(importlib.util.find_spec("gateway_provisioners").origin).parent / "kernel-launchers"
        for script in ("python/scripts/launch_ipykernel.py", "shared/scripts/server_listener.py"):
            shutil.copy(launchers / script, self.far_files)
        argv = [sys.executable, self.far_files / "launch_ipykernel.py"]
        for name in ("kernel_id", "port_range", "response_address", "public_key", "transport_encryption"):
            argv += [f"--{name.replace('_', '-')}", f"{{{name}}}"]
        # The only user of these hosts is root, whom the provisioner leaves out by default.
        config = {"remote_hosts": [FAR], "unauthorized_users": [], "launch_timeout": 120}
        provisioner = {"provisioner_name": "distributed-provisioner", "config": config}
        for name, encryption in (("far", ["curve"]), ("far-unencrypted", [])):
            metadata = {"kernel_provisioner": provisioner, "supported_encryption": encryption}
            kernelspecs.install(self.near_files, name, argv, metadata=metadata)

    def start_notebook(self, **env):
        own = dict.fromkeys(("HOME", "JUPYTER_PATH", "TMPDIR"), self.near_files)
        provisioner = {"GP_RESPONSE_IP": NEAR, "GP_KERNEL_LOG_DIR": self.far_files, "SSH_AUTH_SOCK": ""}
        kernel = Kernel(self.notebook_folder, {**own, **provisioner, **env}, prefix=self.on("near"))
        self._cleanup.callback(kernel.close)
        kernel.run("%load_ext devwidget")
        return kernel

    def scp(self, source, destination):
        known = ["-o", f"UserKnownHostsFile={self._keys / 'known_hosts'}", "-o", "IdentityAgent=none"]
        run(
            *self.on("near"),
            "scp",
            "-qB",
            "-F",
            "none",
            "-i",
            self._keys / "id_ed25519",
            *known,
            source,
            destination,
        )

    def limit_rate(self, rate):
        for side in self._namespaces.values():
            run(
                "tc",
                "-n",
                side,
                "qdisc",
                "add",
                "dev",
                "wire",
                "root",
                "tbf",
                "rate",
                rate,
                "burst",
                "1mb",
                "latency",
                "20ms",
            )

    def cut(self):
        self._ip("far", "link", "set", "wire", "down")

    def mend(self):
        self._ip("far", "link", "set", "wire", "up")
        # For a moment, near still remembers that far did not answer.
        knock = [
            *self.on("near"),
            sys.executable,
            "-c",
            f"import socket\nsocket.create_connection(({FAR!r}, 22), 5)",
        ]
        until(lambda: subprocess.run(knock, capture_output=True).returncode == 0)

    def far_kernels(self):
        return kernelspecs.kernels_below(self._sshd.pid)
