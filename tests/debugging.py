"""JupyterLab's debugger, as the requests that it sends."""

import itertools
import os
import re
import sys

# As ipykernel's own kernelspec has it.
UNFROZEN = {"prefix": [sys.executable], "python": "-Xfrozen_modules=off"}


class Debugger:
    def __init__(self, kernel):
        self.kernel, self._numbers = kernel, itertools.count()

    def ask(self, command, **arguments):
        content = {"type": "request", "seq": next(self._numbers), "command": command, "arguments": arguments}
        reply = self.kernel.ask("debug_request", content, "control")
        assert reply.get("success"), (command, reply)
        return reply.get("body")

    def start(self):
        numbering = {"linesStartAt1": True, "columnsStartAt1": True}
        self.ask("initialize", clientID="jupyterlab", adapterID="python3", pathFormat="path", **numbering)
        self.ask("attach")
        self.ask("configurationDone")
        return self

    def stop(self):
        self.ask("disconnect", restart=False, terminateDebuggee=False)

    def break_at(self, cell, *lines):
        path = self.ask("dumpCell", code=cell)["sourcePath"]
        points = [{"line": line} for line in lines]
        self.ask("setBreakpoints", source={"path": path}, breakpoints=points, sourceModified=False)
        return path

    def stops(self, cell, *steps):
        """Runs the cell, and gives the stack at each stop. Once the steps are used up, it continues."""
        kernel, steps, stacks = self.kernel, iter(steps), []
        own = self.ask("dumpCell", code=cell)["sourcePath"]
        since, request = len(kernel.published), kernel.submit(cell)

        def is_stop_or_end(message):
            content, parent = message["content"], message["parent_header"].get("msg_id")
            return content.get("event") == "stopped" or (parent, content.get("execution_state")) == (
                request,
                "idle",
            )

        def shown(frame):
            path = frame["source"]["path"]
            name = re.sub(r"<cell line: \d+>", "<module>", frame["name"])  # as IPython 7 renames it
            return "cell" if path == own else os.path.basename(path), name, frame["line"]

        while (message := kernel.wait_for(is_stop_or_end, since))["msg_type"] == "debug_event":
            since = next(place for place, other in enumerate(kernel.published) if other is message) + 1
            thread = message["content"]["body"]["threadId"]
            stacks.append(list(map(shown, self.ask("stackTrace", threadId=thread)["stackFrames"])))
            self.ask(next(steps, "continue"), threadId=thread)
        self.result = kernel.collect(request)
        return stacks
