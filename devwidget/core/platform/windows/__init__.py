"""The implementations for Windows, which has no signals, process groups or forks."""

import importlib.util
import site

# After %pip install, the running kernel has not read the file that puts pywin32 on its search path.
if importlib.util.find_spec("pywintypes") is None:
    for folder in [*site.getsitepackages(), site.getusersitepackages()]:
        site.addpackage(folder, "pywin32.pth", None)
