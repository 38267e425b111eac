"""Running `devwidget selftest` as a user does."""

import json
import subprocess
import sys

from kernels import clean_env


class Selftest:
    def __init__(self, *words, **env):
        # The other tests share the cores, so it may take more than its five minutes.
        env = clean_env(DEVWIDGET_TIMEOUT=1200, **env)
        command = [sys.executable, "-m", "devwidget", "selftest", *words, "--json"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.stdout, done.stderr
        self.exit_status, self.progress, self.report = done.returncode, done.stderr, json.loads(done.stdout)

    def checks(self, result):
        """The details of those with this result."""
        return {
            check["name"]: check["detail"] for check in self.report["checks"] if check["result"] == result
        }
